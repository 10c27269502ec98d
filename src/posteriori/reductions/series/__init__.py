"""Integrating Gaussian time series out of a Gaussian likelihood."""
