"""Reading from a posterior how it was planned and repaired."""

from contextlib import contextmanager
from unittest.mock import patch

from posteriori.inference.plan.reductions import REDUCTIONS


def by_gibbs():
    """A block or a test in which small crossed factors go to Gibbs, as large ones always do."""
    return patch.dict(REDUCTIONS, dict.fromkeys(["mixed", "many effects"], lambda model: None))


def without_mixed():
    """A block or a test in which a mixed model goes to the reductions that larger ones get."""
    return patch.dict(REDUCTIONS, {"mixed": lambda model: None})


def without_quadrature():
    """A block or a test in which group effects go to chains, as they do when quadrature fails."""
    return patch.dict(REDUCTIONS, {"quadrature": lambda model: None})


@contextmanager
def without_hmc():
    """A block or a test in which Gaussian effects go to NUTS, as they do when HMC fails."""
    with (
        without_quadrature(),
        patch("posteriori.inference.plan.choice.whitened", lambda model: None),
    ):
        yield


def changes_of(post):
    """The names of the reductions and reparameterisations that were applied."""
    plan = post.solution.plan
    return [*plan.reductions, *plan.reparameterisations]


def repairs_of(post):
    """The names of the repairs that were taken, in order."""
    return [repair.name for repair in post.solution.plan.repairs]
