"""Shape rules, by the functional name of the op."""
