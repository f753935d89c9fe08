"""Inference: back ends, the prefix cache and batching."""
