"""Smooths, kinship and shared members on real tables, beside the same model in Stan."""
