"""Models of what a training loop drives, beyond optimizers."""
