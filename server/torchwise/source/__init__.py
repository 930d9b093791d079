"""Text to syntax: encodings, positions, cells and error recovery."""
