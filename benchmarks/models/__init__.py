"""Kinds of model, each beside the same model in Stan."""
