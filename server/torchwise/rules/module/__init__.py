"""Modules that are built or called wrongly (TW5xx)."""
