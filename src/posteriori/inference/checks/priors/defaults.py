"""The check that no default prior moves an estimate which the data settle.

Each default is Normal, so the draws are read in its sds, as z. Then E[z²] - 1 is the rate at which
the log evidence grows with the log of the prior's width. A default that the data strain against is
widened as a trial. If the draws then spread out with it, the data set no bound, as under
separation: the trial is undone unless it fits the rows far better, and the printed fit says that
the default decides.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from posteriori.errors import listed
from posteriori.inference.checks.priors.conflicts import in_conflict
from posteriori.inference.checks.priors.probes import Probe, some_draws
from posteriori.inference.checks.priors.sensitivity import Sensitivity, is_clear_in_closed_form
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import PASSED, Kind, MisjudgedDefaults, Verdict, skipped
from posteriori.inference.solution import Solution
from posteriori.inference.widening import Widening, decades_to_reach
from posteriori.model.defaults import DefaultPrior

# Fits with wider defaults, in all. Each widens tenfold or more, and two or three usually do.
_MOST_TRIALS = 6
# Nats by which the likelihood must rise beyond a default, for a wider one to be worth a trial
_LEAST_RISE = 1.5
# Nats. Separated rows lose a few to a default of the right size, and far more to a misjudged one.
_CLEAR_GAIN = 10.0
# Each probe takes some 20 passes over the rows.
_MOST_PROBED = 8


def check_default_priors(plan: Plan, solution: Solution) -> Verdict:
    """Ask for wider defaults where they overrule the data, and remark on those that decide."""
    trial, defaults = plan.widening, plan.model.defaults
    if not defaults:
        return skipped("no prior is a default")
    if trial is None or plan.covers_one_mode or plan.first_draw:
        return skipped("the priors are those of another run")
    at_risk = [default for default in defaults if not default.is_safe]
    if not at_risk or is_clear_in_closed_form(plan, at_risk):
        return PASSED
    sensitivity = _sensitivity_to(at_risk, plan, solution)
    if not sensitivity.is_finite:
        return skipped("the draws are not finite")
    if not (sensitivity.strained or sensitivity.unbounded or trial.decades or trial.kept):
        return PASSED
    # A scale that is far too small voids the proof that the coefficients are safe.
    if len(at_risk) < len(defaults):
        sensitivity = _sensitivity_to(defaults, plan, solution)
    return _verdict(sensitivity, trial, plan, solution)


def _sensitivity_to(
    defaults: Sequence[DefaultPrior], plan: Plan, solution: Solution
) -> Sensitivity:
    return Sensitivity(
        defaults, some_draws(plan, solution, {default.symbol for default in defaults})
    )


def _verdict(sensitivity: Sensitivity, trial: Widening, plan: Plan, solution: Solution) -> Verdict:
    draws = some_draws(plan, solution, {unknown.symbol for unknown in plan.model.unknowns})
    probe = Probe(plan.model, draws) if _holds_all_rows(plan) else None
    if probe is not None:  # a wider default would only let such an end drift further
        open_ended = filter(probe.has_open_end, sensitivity.locations)
        trial = trial.keeping({default.name for default in open_ended})
    wanted = _decades_wanted(sensitivity, trial, probe)
    level = sensitivity.level_among(trial.decades)
    locations = [name for name in wanted if sensitivity.defaults[name].form == "location"]
    if len(locations) < len(wanted) and any(in_conflict(plan.model, draws, probe)):
        # A noise or an sd grows to cover the gap to a stated prior, and not at the data's bidding.
        wanted = {name: wanted[name] for name in locations}
        if not wanted:
            return PASSED  # the remark on the conflict names the cause of any vague estimate
    if locations and probe is not None and probe.separates(sensitivity.locations):
        undecided = {*locations, *sensitivity.unbounded}
        wanted = {name: decades for name, decades in wanted.items() if name not in undecided}
    elif trial.count >= _MOST_TRIALS:
        undecided, wanted = {*wanted, *level}, {}
    elif not wanted and sensitivity.must_keep({name: trial.decades[name] for name in level}):
        # The data leave these parameters open one by one, but settle a combination of them.
        undecided = set()
        if sensitivity.shifts_a_settled_combination and trial.count + 1 < _MOST_TRIALS:
            wanted = dict.fromkeys(level, 1)
        else:
            trial = trial.keeping(level)
    else:
        undecided = set() if wanted else level

    if undecided and trial.decades and not _has_gained(trial, probe):
        return _asking_for(trial.undone(undecided), trial.decades)
    trial = trial.keeping(undecided)
    if wanted and not trial.count and probe is not None:
        trial = replace(trial, first_log_likelihood=probe.typical_log_likelihood())
    if wanted:
        return _asking_for(trial.further(_with_companions(wanted, sensitivity, trial)), wanted)
    deciding = _without_their_intercepts(trial.kept | sensitivity.unbounded, sensitivity)
    return Verdict(remarks=(_deciding_remark(deciding, plan),)) if deciding else PASSED


def _has_gained(trial: Widening, probe: Probe | None) -> bool:
    """Whether the first defaults fitted the rows so much worse that they must not come back."""
    if probe is None:
        return False
    return probe.typical_log_likelihood() - trial.first_log_likelihood > _CLEAR_GAIN


def _holds_all_rows(plan: Plan) -> bool:
    """Or at least their likelihood, as the few rows of a least-squares problem do."""
    reads_batches = plan.density is not None and plan.density.reads_batches
    has_let_rows_go = plan.closed_form is not None and not plan.can_restate
    return not reads_batches and not has_let_rows_go


def _decades_wanted(
    sensitivity: Sensitivity, trial: Widening, probe: Probe | None
) -> dict[str, int]:
    """The powers of ten by which to widen each default that is too narrow for the data."""
    names = sensitivity.strained | sensitivity.unsettled_among(trial.decades)
    # A second widening of a prior on a logarithm would overflow.
    spent = {
        name
        for name in trial.decades
        if sensitivity.defaults[name].form in ("shape", "levelling shape")
    }
    wanted = {
        name: decades_to_reach(sensitivity.distance(name)) for name in names - trial.kept - spent
    }
    if probe is None:
        return wanted
    # The draws of a default that is far too narrow are its own, and show no strain.
    suspects = [
        default
        for default in sensitivity.locations
        if default.name in names | sensitivity.unbounded and default.name not in trial.kept
    ]
    suspects.sort(key=lambda default: -sensitivity.distance(default.name))
    for default in suspects[:_MOST_PROBED]:
        rise = probe.rise_beyond_default(default)
        if rise.nats > _LEAST_RISE:
            wanted[default.name] = max(wanted.get(default.name, 0), decades_to_reach(rise.distance))
    return wanted


def _with_companions(
    wanted: dict[str, int], sensitivity: Sensitivity, trial: Widening
) -> dict[str, int]:
    """Add the defaults that would otherwise hold the wanted ones back.

    A steeper slope moves the intercept at the columns' means, and a noise or an sd may have grown
    only to cover what a location could not reach.
    """
    together = dict(wanted)
    for name, decades in wanted.items():
        default = sensitivity.defaults[name]
        companions = sensitivity.unbounded if default.form == "scale" else default.intercepts
        for companion in set(companions) - trial.kept:
            together[companion] = max(together.get(companion, 0), decades)
    return together


def _asking_for(widening: Widening, names: Iterable[str]) -> Verdict:
    message = (
        f"The default prior of {listed(map(repr, sorted(names)))} overrules the data, and could "
        "not be widened. Fit all the rows together, or state a wider prior."
    )
    return Verdict((MisjudgedDefaults(Kind.MISJUDGED_DEFAULTS, message, widening),))


def _without_their_intercepts(names: Collection[str], sensitivity: Sensitivity) -> list[str]:
    """An intercept at the columns' means follows a slope, though the reported one may not."""
    following = {intercept for name in names for intercept in sensitivity.defaults[name].intercepts}
    return [name for name in sensitivity.defaults if name in names and name not in following]


def _deciding_remark(names: list[str], plan: Plan) -> str:
    if len(names) == 1:
        which = f"its default prior, {plan.model.priors[names[0]]!r}, decides"
    else:
        which = "their default priors decide"
    return (
        f"The data do not settle {listed(map(repr, names))}, so {which}. That happens under "
        "separation, and with few rows or redundant terms. State a prior that you believe."
    )
