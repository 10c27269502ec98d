"""An outcome that is censored."""

import numpy as np

from posteriori.distributions import Censored, Distribution
from posteriori.formula.outcomes.parts import OutcomeParts
from posteriori.formula.outcomes.reading import censoring


def limited(distribution: Distribution, parts: OutcomeParts) -> Distribution:
    """The distribution of what was recorded."""
    tree = parts.options.get("censored")
    if tree is None:
        return distribution
    flags = censoring(tree, parts.rows)
    right, left = flags == 1, flags == -1
    sides = np.stack([right, left], 1) * 1.0
    moments = parts.rows.moments("the censored rows", sides, weighted=False)
    above, below = np.rint(moments.mean * moments.count).astype(int)
    note = f"{above} of {moments.count} rows are at least their recorded value"
    note += f", and {below} at most that" if below else ""
    parts.note(f"By {tree.text}, {note}. Predictions are uncensored.")
    return Censored(distribution, right=right, left=left if left.any() else None)
