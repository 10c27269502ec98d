"""What every way of integrating Gaussian effects out shares: a limit, and a way to decline."""

# A group's matrices are written out entry by entry, so their code grows with the cube of this.
MAX_EFFECTS_PER_GROUP = 6


class Unsuitable(Exception):
    """The effects cannot be eliminated: the data leave a flat one free, or it costs too much."""
