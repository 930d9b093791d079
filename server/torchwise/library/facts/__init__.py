"""What can be known about a tensor or an array."""
