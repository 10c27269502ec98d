"""Posteriors held as draws of the weights, and the training that finds them."""
