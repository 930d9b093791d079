"""Measures what torch's functions, methods and layers do. `scripts/probe_torch.py` runs it."""
