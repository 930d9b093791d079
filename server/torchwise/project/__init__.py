"""What surrounds a file: settings, discovery, imports and the project index."""
