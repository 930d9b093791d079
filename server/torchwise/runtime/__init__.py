"""Runs in the user's interpreter. Only this package imports torch.

`boot.py` loads it by location and under a private name, so imports within it are relative.
"""
