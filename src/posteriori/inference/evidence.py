"""The probability of the data under the model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from posteriori.inference import exact

if TYPE_CHECKING:
    from posteriori.inference.posterior import Posterior


def log_evidence(post: Posterior) -> float:
    """The log probability of the data under the priors, which must be proper and your own."""
    return exact.log_evidence(post.model, post.solution)


def log_evidence_error(post: Posterior) -> Any:
    """Not built yet."""
    raise NotImplementedError
