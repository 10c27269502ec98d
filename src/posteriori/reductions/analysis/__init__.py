"""Reading structure from a model's graph: what is linear in what, and which priors are Gaussian."""
