"""Numerical methods behind the families: far tails, and what has no closed form."""
