"""Diagnostics, hover and actions as plain data, shared by every edge."""
