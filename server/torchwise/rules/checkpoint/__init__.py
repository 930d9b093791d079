"""Mistakes in saving and loading."""
