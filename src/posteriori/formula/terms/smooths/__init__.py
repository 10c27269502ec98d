"""Smooths in a cycle or in several variables, as terms."""
