"""Non-linear formulas: reading a curve, and its default priors from a least-squares search."""
