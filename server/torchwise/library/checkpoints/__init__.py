"""What is saved in a checkpoint, and what loading it gives back."""
