"""Correlated residuals, beside stanli."""
