"""The names and signatures of torch, and how they changed between releases."""
