"""The plan of a fit, as a value, and the one place where it is chosen."""
