"""The structures in which a discrete unknown can be summed out: one module for each."""
