"""Models of NumPy."""
