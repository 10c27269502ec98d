"""Posteriors of few unknowns from independent proposals, and surrogates of expensive densities."""
