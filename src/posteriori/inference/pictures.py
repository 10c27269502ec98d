"""Plots and the report of a posterior."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from posteriori.inference.posterior import Posterior


def plot(post: Posterior) -> Any:
    """Not built yet."""
    raise NotImplementedError


def report(post: Posterior) -> Any:
    """Not built yet."""
    raise NotImplementedError
