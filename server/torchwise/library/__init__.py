"""Models of torch and its neighbours, as values that the engine can run."""
