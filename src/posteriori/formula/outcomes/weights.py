"""How much each row of an outcome counts."""

from posteriori.arrays import FloatArray
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.outcomes.parts import OutcomeParts

# The name under which the moments of the weights are pooled over batches
WEIGHTS_KEY = "the weights"


def weights_of(parts: OutcomeParts) -> FloatArray | None:
    """The rows' weights; None if each counts once."""
    if "weights" in parts.options:
        return _counts(parts.options["weights"], parts)
    if "sampling_weights" in parts.options:
        return _sampling_weights(parts.options["sampling_weights"], parts)
    return None


def _counts(tree: Tree, parts: OutcomeParts) -> FloatArray:
    rows = parts.rows
    weights = rows.counts(tree)
    if not weights.any():
        rows.require(tree.text, weights, weights > 0, "a count above 0")
    moments = rows.moments(WEIGHTS_KEY, weights, weighted=False)
    total = moments.mean * moments.count
    parts.note(f"Each row counts as often as {tree.text} says: {total:g} in all.")
    return weights


def _sampling_weights(tree: Tree, parts: OutcomeParts) -> FloatArray:
    """Scaled to sum to Kish's effective number of rows, (Σ w)² / Σ w²."""
    weights = parts.rows.numbers(tree)
    is_allowed = weights >= 0 if weights.any() else weights > 0
    parts.rows.require(tree.text, weights, is_allowed, "weights from 0 up, and some above 0")
    relative = weights / weights.max()
    scaled = relative * (relative.sum() / (relative @ relative))
    parts.note(
        f"The sampling weights {tree.text} are scaled to sum to {scaled.sum():,.1f}, the "
        f"effective number of the {len(scaled):,} rows."
    )
    return scaled
