"""Average contrasts and slopes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from posteriori.inference.posterior import Posterior


def effect(post: Posterior) -> Any:
    """Not built yet."""
    raise NotImplementedError
