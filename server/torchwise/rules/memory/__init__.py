"""Views, strides and shared memory (TW3xx)."""
