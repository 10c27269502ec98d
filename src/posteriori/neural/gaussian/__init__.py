"""Gaussian posteriors over weights, from the curvature of the loss."""
