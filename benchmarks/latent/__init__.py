"""Gaussian effects under counts and heavy tails, on simulated data: maps, series and smooths."""
