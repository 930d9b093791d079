"""Checks a Python environment. `gathering` collects `facts`, the `judging` modules turn them into a `report`."""
