"""A fit with more rows, or with more draws."""
