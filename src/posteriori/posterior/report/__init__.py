"""Plots of a fit, and its HTML report."""
