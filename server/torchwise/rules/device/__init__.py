"""Tensors and modules on the wrong device (TW1xx)."""
