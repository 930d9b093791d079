"""What the engine knew at each name of a file: recorded during runs, and read by hover and inlay hints."""
