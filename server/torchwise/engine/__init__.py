"""The abstract interpreter of Python. It knows nothing of torch."""
