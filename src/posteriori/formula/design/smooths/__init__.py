"""The bases of smooths in a cycle or in several variables, on plain arrays."""
