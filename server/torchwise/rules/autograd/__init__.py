"""What breaks backward (TW2xx)."""
