"""Runs in the user's interpreter. Only this package imports torch."""
