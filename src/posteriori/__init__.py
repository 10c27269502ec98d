"""Fast, checked Bayesian inference from a formula or a plain function."""
