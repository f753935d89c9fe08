"""Recipes, rewards and the trainer."""
