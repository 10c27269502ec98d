"""Recognising models whose posterior has a closed form, however their algebra is arranged."""

from posteriori.reductions.conjugacy.exact import Exact, closed_form

__all__ = ["Exact", "closed_form"]
