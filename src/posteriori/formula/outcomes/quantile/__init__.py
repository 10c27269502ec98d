"""Quantile regression, with intervals that cover."""
