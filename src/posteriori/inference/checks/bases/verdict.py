"""Whether each basis limits the answer, and what it should grow to.

A cheap search for a pattern in the residuals spares most fits the rest. Where there is one, the
evidence for larger bases decides. A length is also judged by where its draws lie.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.blas import one_blas_thread
from posteriori.formula.terms.smooths.smooth import MOST_KNOTS
from posteriori.graph import Node, Operand, as_node, evaluate_draws, symbols_in
from posteriori.inference.checks.bases.evidence import log_prior_of
from posteriori.inference.checks.bases.residuals import Pattern, Residuals, residuals_of
from posteriori.inference.checks.bases.sizes import (
    MOST_POINTS,
    Lengths,
    knots_wanted,
    lengths_of_draws,
    lengths_wanted,
)
from posteriori.inference.checks.bases.surfaces import size_wanted
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import Kind, LimitingBasis, Verdict
from posteriori.inference.solution import Solution, by_symbol
from posteriori.kernels.curves import (
    SLACK_ABOVE,
    SLACK_BELOW,
    BasisRecord,
    Curve,
    Grown,
    Process,
    Spline,
    Surface,
)
from posteriori.methods.threads import Workers

# In nats. Noise shows a pattern that strong in a few fits of a hundred.
_SUSPECT_PATTERN = 4.0
# In nats of evidence: enough for a basis to grow, and enough to fail if it cannot.
_GAIN_TO_GROW = 4.0
_GAIN_TO_FAIL = 10.0
# A pattern that no basis takes up fails the fit from this share of the residuals' variance, if it
# also gains these nats, which noise never does.
_SHARE_TO_FAIL = 0.5
_CERTAIN_PATTERN = 20.0
# The share of a length's draws that may lie beyond the slack of its range
_MOST_BEYOND = 0.05
# Draws within this factor of an end that holds them show a cut, if they pass this share.
_NEAR_AN_END = 1.02
_MOST_NEAR_AN_END = 0.02
# A range that the draws overrun moves at least by this factor.
_LEAST_MOVE = 1.4

_FOR_A_CYCLE = (
    "Add terms for a cycle, such as its sine and cosine, take the log of a skewed predictor, or "
    "try gp()."
)
_FOR_DETAIL = "State the size with k=: a larger one for more detail, or this one to accept it."


class _Finding(NamedTuple):
    """How a basis limits the answer, and the entries of the recipe that would mend that."""

    reason: str
    remedy: str
    grown: Grown
    is_grave: bool = True
    is_remark: bool = False
    is_of_location: bool = True


class _Draws:
    """What the check needs of the draws, which it gets without restoring all of them."""

    def __init__(self, plan: Plan, solution: Solution) -> None:
        self.plan, self.solution = plan, solution

    @cached_property
    def _reduced(self) -> dict[Node, FloatArray]:
        assert self.solution.reduced_draws is not None
        return by_symbol(self.plan.reduced_model, self.solution.reduced_draws())

    @cached_property
    def one(self) -> dict[Node, FloatArray]:
        """The last draw of every unknown. Under the model, its residuals are pure noise."""
        plan = self.plan
        if self.solution.reduced_draws is None:
            values = by_symbol(plan.model, self.solution.draws())
        else:
            values = {node: draws[-1:] for node, draws in self._reduced.items()}
            rng = plan.settings.generator("restore")
            with Workers(1) as workers:
                for change in reversed(plan.changes_of_form):
                    values |= change.restore(values, 1, rng, workers)
        return {unknown.symbol: values[unknown.symbol][-1] for unknown in plan.model.unknowns}

    def of(self, number: Operand) -> FloatArray:
        """All draws of one number."""
        node = as_node(number)
        has_reduced = self.solution.reduced_draws is not None
        if has_reduced and all(needed in self._reduced for needed in symbols_in([node])):
            return evaluate_draws([node], self._reduced)[0]
        return evaluate_draws([node], by_symbol(self.plan.model, self.solution.draws()))[0]

    def pattern_in(self, curve: Curve | None) -> tuple[Residuals, Pattern] | None:
        """A curve's residuals and their strongest pattern, if the data bear on it."""
        residuals = None if curve is None else residuals_of(curve, self.plan.model, self.one)
        return None if residuals is None else (residuals, residuals.strongest_pattern())


@one_blas_thread()
@np.errstate(all="ignore")
def verdict_on_bases(plan: Plan, solution: Solution) -> Verdict:
    """A problem for each basis that clearly limits the answer, and a doubt where it may."""
    draws = _Draws(plan, solution)
    findings = [finding for term in plan.model.curves for finding in _findings(term, draws)]
    # What the location's curve misses also shows in the size of the residuals.
    if any(finding.grown and finding.is_of_location for finding in findings):
        findings = [finding for finding in findings if finding.is_of_location]
    problems, doubts, remarks = [], [], []
    for finding in findings:
        message = f"{finding.reason} {finding.remedy}"
        problem = LimitingBasis(Kind.LIMITING_BASIS, message, finding.grown, finding.reason)
        if finding.is_remark:
            remarks += [message] if finding.is_grave else []
        elif finding.is_grave:
            problems.append(problem)
        elif finding.grown:
            doubts.append(problem)
    return Verdict(tuple(problems), tuple(doubts), remarks=tuple(remarks))


def _findings(term: BasisRecord, draws: _Draws) -> list[_Finding]:
    if isinstance(term, Spline):
        return _of_spline(term, draws)
    return _of_surface(term, draws) if isinstance(term, Surface) else _of_process(term, draws)


def _is_dominant(pattern: Pattern) -> bool:
    return pattern.share > _SHARE_TO_FAIL and pattern.gain > _CERTAIN_PATTERN


def _is_too_fine(pattern: Pattern) -> bool:
    """Whether most of the residuals follow a pattern that binning them would hide."""
    return pattern.half_cycles > MOST_POINTS and _is_dominant(pattern)


def _unfollowed(name: str, pattern: Pattern) -> str:
    return (
        f"Of the variance that {name} leaves, {pattern.share:.0%} is a pattern of up to "
        f"{pattern.half_cycles // 2:,} cycles, which is too fine for it to follow."
    )


def _of_spline(term: Spline, draws: _Draws) -> list[_Finding]:
    found = draws.pattern_in(term.curve)
    if found is None or found[1].gain < _SUSPECT_PATTERN:
        return []
    residuals, pattern = found
    is_stated, is_of_location = term.knots_key is None, term.curve.is_of_location
    if is_stated:
        remedy = "Leave k= out, and their number follows the data."
    else:
        remedy = f"{_FOR_A_CYCLE} To keep to a smoother curve, state its knots with k=."
    unfollowed = _Finding(_unfollowed(term.name, pattern), remedy, {}, True, is_stated)
    if _is_too_fine(pattern):
        return [unfollowed._replace(remedy=_FOR_A_CYCLE) if is_stated else unfollowed]

    sd_prior = log_prior_of(term.curve.sd, draws.plan.model, draws.one)
    limit = term.knots if is_stated else MOST_KNOTS
    allowed, wanted = knots_wanted(term, residuals, pattern, sd_prior, limit)
    grown: dict[str, float] = {}
    if term.knots_key is not None and allowed.knots > term.knots:
        grown[term.knots_key] = allowed.knots
    if term.spread_key is not None and allowed.sd > term.spread:
        grown[term.spread_key] = allowed.sd
    if grown and allowed.gain > _GAIN_TO_GROW:
        message = f"The curve of {term.name} needs {allowed.knots} knots"
        message += f" in place of {term.knots}" if allowed.knots > term.knots else ""
        message += ", with a wider default prior for its sd" if term.spread_key in grown else ""
        is_grave = allowed.gain > _GAIN_TO_FAIL
        return [_Finding(f"{message}.", remedy, grown, is_grave, False, is_of_location)]
    is_grave = wanted.gain - allowed.gain > _GAIN_TO_FAIL
    # A spline's penalty can make it pass over a fast cycle, however many knots it has.
    if not is_grave and _is_dominant(pattern) and term.spread_key is not None:
        return [unfollowed._replace(remedy=_FOR_A_CYCLE) if is_stated else unfollowed]
    message = (
        f"The {term.knots} knots of {term.name} are too few for the curve in the data, which asks "
        f"for {wanted.knots} or more."
    )
    return [_Finding(message, remedy, {}, is_grave, is_stated, is_of_location)]


def _of_surface(term: Surface, draws: _Draws) -> list[_Finding]:
    found = draws.pattern_in(term.curve)
    if found is None:
        return []
    residuals, pattern = found
    if pattern.gain < _SUSPECT_PATTERN:
        return []
    sds = np.array([np.median(draws.of(sd)) for sd in term.sds])
    wanted = size_wanted(term, sds, residuals, pattern)
    is_stated, is_of_location = term.size_key is None, term.curve.is_of_location
    if wanted.gain > _GAIN_TO_GROW:
        present, larger = (" by ".join(map(str, size)) for size in (term.size, wanted.size))
        message = f"The basis of {term.name} needs {larger} functions in place of {present}."
        remedy = "Leave k= out, and their number follows the data." if is_stated else _FOR_DETAIL
        if wanted.too_large:
            is_remark = not _is_dominant(pattern)
            return [_Finding(message, _FOR_DETAIL, {}, wanted.gain > _GAIN_TO_FAIL, is_remark)]
        grown = {} if term.size_key is None else {term.size_key: list(map(float, wanted.size))}
        is_grave = wanted.gain > _GAIN_TO_FAIL
        return [_Finding(message, remedy, grown, is_grave, is_stated, is_of_location)]
    if not _is_dominant(pattern):
        return []
    message = f"Of the variance that {term.name} leaves, {pattern.share:.0%} is too fine a pattern."
    return [_Finding(message, _FOR_DETAIL, {}, True, is_stated, is_of_location)]


def _overrun_ends(term: Process, lengths: FloatArray) -> tuple[bool, bool]:
    """Whether the draws press on the short end of the range, and on the long one."""
    if term.is_held:
        near_short = np.mean(lengths < term.shortest * _NEAR_AN_END)
        near_long = np.mean(lengths > term.longest / _NEAR_AN_END)
        return bool(near_short > _MOST_NEAR_AN_END), bool(near_long > _MOST_NEAR_AN_END)
    low, median, high = np.quantile(lengths, [_MOST_BEYOND, 0.5, 1 - _MOST_BEYOND])
    return (
        bool(median < term.shortest or low < term.shortest / SLACK_BELOW),
        bool(median > term.longest or high > term.longest * SLACK_ABOVE),
    )


def _of_process(term: Process, draws: _Draws) -> list[_Finding]:
    lengths = draws.of(term.length)
    needs_shorter, needs_longer = _overrun_ends(term, lengths)
    is_overrun = needs_shorter or needs_longer
    is_of_location = term.curve is None or term.curve.is_of_location
    wanted = lengths_of_draws(lengths)
    if (found := draws.pattern_in(term.curve)) is not None:
        residuals, pattern = found
        if _is_too_fine(pattern):
            message = _unfollowed(term.name, pattern)
            return [_Finding(message, term.remedy, {}, True, term.is_only_remarked, is_of_location)]
        if is_overrun or pattern.gain > _SUSPECT_PATTERN:
            median = float(np.median(lengths))
            wanted = lengths_wanted(term, median, residuals, pattern, draws.plan.model, draws.one)
    if not is_overrun and wanted.gain <= _GAIN_TO_GROW:
        return []

    if wanted.gain <= _GAIN_TO_FAIL:  # so that the draws, too, deserve a hearing
        wanted = Lengths(
            min(wanted.shortest, term.shortest / _LEAST_MOVE if needs_shorter else np.inf),
            max(wanted.longest, term.longest * _LEAST_MOVE if needs_longer else 0),
            wanted.gain,
        )
    ends = [float(f"{end:.3g}") for end in wanted[:2]]
    message = (
        f"The basis of {term.name} serves lengths from {term.shortest:.3g} to {term.longest:.3g}, "
        f"but the data ask for {ends[0]:g} to {ends[1]:g}."
    )
    grown = {} if term.key is None else {term.key: ends}
    is_grave = is_overrun or wanted.gain > _GAIN_TO_FAIL
    return [_Finding(message, term.remedy, grown, is_grave, term.is_only_remarked, is_of_location)]
