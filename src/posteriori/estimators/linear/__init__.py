"""Bayesian linear regression, in batches or row by row."""
