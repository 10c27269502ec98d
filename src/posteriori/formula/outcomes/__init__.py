"""The left side of a formula: families, links and the observed values."""
