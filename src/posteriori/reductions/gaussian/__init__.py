"""Integrating Gaussian coefficients and group effects out of a Gaussian likelihood."""
