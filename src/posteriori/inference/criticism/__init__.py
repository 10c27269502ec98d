"""Judging and comparing fitted models."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from posteriori.inference.posterior import Posterior


def loo(post: Posterior) -> Any:
    """Not built yet."""
    raise NotImplementedError


def cv(post: Posterior) -> Any:
    """Not built yet."""
    raise NotImplementedError


def check(post: Posterior) -> Any:
    """Not built yet."""
    raise NotImplementedError


def sensitivity(post: Posterior) -> Any:
    """Not built yet."""
    raise NotImplementedError
