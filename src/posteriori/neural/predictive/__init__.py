"""From a distribution of outputs to predictions, losses and scores."""
