"""What every way of integrating Gaussian effects out shares: limits, and a way to decline."""

# A group's matrices are written out entry by entry, so their code grows with the cube of this.
MAX_EFFECTS_PER_GROUP = 6
# Sds and correlations of large crossed factors. With more, no surrogate fits their posterior, and
# exact values for all proposals cost as much as Gibbs's sweeps, or far more.
MAX_CROSSED_SCALES = 10
# As a share of its length. If the earlier columns leave less of one with a flat prior, the data do
# not identify it.
UNIDENTIFIED = 1e-13


class Unsuitable(Exception):
    """The effects cannot be eliminated: the data leave a flat one free, or it costs too much."""
