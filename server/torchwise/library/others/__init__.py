"""Models of the libraries that are built on torch."""
