"""Prompts, the forest, the backbone, heads and the model folder."""
