"""Functions and methods on tensors."""
