"""Gaussian process regression, and its solvers."""
