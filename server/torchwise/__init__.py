"""A language server and checker for PyTorch pitfalls."""

__version__ = "0.1.0"
