"""The joint mode."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from posteriori.inference import exact

if TYPE_CHECKING:
    from posteriori.inference.posterior import Posterior


def joint_mode(post: Posterior) -> dict[str, Any]:
    """Each name's value at the joint mode of the unknowns as they were declared."""
    return exact.joint_mode(post.model, post.solution)
