"""Sizes and dtypes (TW4xx)."""
