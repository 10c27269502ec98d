"""Exact changes of a model's form, each to a smaller or easier model plus the way back."""
