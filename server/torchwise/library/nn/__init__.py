"""Models of `torch.nn`."""
