"""Answers that are averages over rows: means, their contrasts, survival and shares of variance."""
