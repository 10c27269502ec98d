"""The check of the integrals over group effects, at the posterior's own draws."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import Kind, Verdict, failed, skipped
from posteriori.inference.solution import Solution, by_symbol
from posteriori.methods.threads import Workers
from posteriori.reductions.quadrature.collapse import ByQuadrature

if TYPE_CHECKING:
    from posteriori.arrays import FloatArray

# The points span about six posterior sds. An error that rises by r nats over those moves a mean by
# r / 6 sds, which may be this share of the Monte Carlo error of as many independent draws.
_SPAN_IN_SDS = 6
_SHARE_OF_MONTE_CARLO_ERROR = 0.6
_LARGEST_SHIFT = 0.2  # nats at all points alike, which only the evidence feels
_REMEDY = 'Use method="nuts".'


def check_quadrature(plan: Plan, solution: Solution) -> Verdict:
    """Twice the nodes must give the same integrals, and searches from afar the same modes."""
    reduction = plan.reductions.get("quadrature")
    if not isinstance(reduction, ByQuadrature):
        return skipped("no effects were integrated out by quadrature")
    from posteriori.reductions.quadrature.accuracy import errors_at  # loads LLVM

    quadrature = reduction.integrals.quadrature
    with Workers(plan.settings.threads) as workers:
        errors = errors_at(quadrature, points_to_test(reduction, solution), workers)
    most = _SPAN_IN_SDS * _SHARE_OF_MONTE_CARLO_ERROR / math.sqrt(plan.settings.total_draws)
    spread = np.ptp(errors.of_nodes)
    if not (spread < most and np.abs(errors.of_nodes).max() < _LARGEST_SHIFT):
        message = f"Twice the nodes change the integrals over group effects. {_REMEDY}"
        return failed(Kind.TOO_FEW_NODES, message)
    if not errors.of_modes.max() < most:
        message = f"Some groups' effects have several modes, which quadrature misses. {_REMEDY}"
        return failed(Kind.MODES_IN_GROUPS, message)
    return Verdict(
        note=f"With twice the nodes (up to {2 * quadrature.orders.max()} for an effect), the log "
        f"density at the draws changed by a constant, within {spread:.3f}."
    )


def points_to_test(reduction: ByQuadrature, solution: Solution) -> FloatArray:
    """The integrals' arguments at a few draws, from the least spread of effects to the greatest."""
    from posteriori.reductions.quadrature.accuracy import testing_points
    from posteriori.reductions.quadrature.effects import as_arguments

    assert solution.reduced_draws is not None
    rows = reduction.integrals.quadrature.groups.rows
    values = by_symbol(reduction.model, solution.reduced_draws())
    count = math.prod(solution.shape)
    return testing_points(rows, as_arguments(rows.nesting.term.shared, values, count))
