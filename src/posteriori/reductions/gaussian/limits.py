"""What every way of integrating Gaussian effects out shares: limits, and a way to decline."""

# A group's matrices are written out entry by entry, so their code grows with the cube of this.
MAX_EFFECTS_PER_GROUP = 6
# Sds and correlations of large crossed factors. With more, no surrogate fits their posterior, and
# exact values for all proposals cost as much as Gibbs's sweeps, or far more.
MAX_CROSSED_SCALES = 10


class Unsuitable(Exception):
    """The effects cannot be eliminated: the data leave a flat one free, or it costs too much."""
