"""The kinds of term that a linear predictor adds up, each in a module of its own."""
