"""From a model to a checked `Fit`: plan, run, check, repair."""
