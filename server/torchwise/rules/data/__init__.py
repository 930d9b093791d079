"""Mistakes in datasets, loaders and transforms."""
