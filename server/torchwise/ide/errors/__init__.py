"""Explains a pasted error: `explaining.explain` gives an `explanation.Explanation`, and `rendering` shows it."""
