"""The loop of running, checking and repairing, with checks and repairs that are made up for it."""

from dataclasses import replace

import pytest

import posteriori as po
from posteriori.inference.checks import CHECKS
from posteriori.inference.pipeline import MOST_REPAIRS
from posteriori.inference.problems import PASSED, Kind, doubted, failed
from posteriori.inference.repairs import REPAIRS, Repair, Timing
from posteriori.inference.repairs.changes import Change
from tests.plans import repairs_of

KIND = Kind.LOADED  # which no real repair answers


def coin(m, heads):
    m.p = po.Beta(2, 2)
    m.observe(heads, po.Binomial(10, m.p))


@pytest.fixture
def fit_with(monkeypatch):
    """Fits with a check in place of the first, and a repair as the last row. Counts the changes."""

    def fit(check, timing):
        changed = []

        def change(plan, solution):
            changed.append(solution)
            return Change(replace(plan), "Ran again.")

        monkeypatch.setitem(CHECKS, next(iter(CHECKS)), check)
        monkeypatch.setitem(REPAIRS, "again", Repair({KIND}, change, timing))
        return po.fit(coin, {"heads": 7}, seed=1), changed

    return fit


@pytest.mark.parametrize("timing", Timing)
def test_a_change_is_computed_once_and_the_result_has_every_verdict(fit_with, timing):
    post, changed = fit_with(
        lambda plan, _: PASSED if plan.repairs else failed(KIND, "No."), timing
    )
    assert repairs_of(post) == ["again"] and len(changed) == 1
    assert len(changed[0].verdicts) == (1 if timing is Timing.AT_ONCE else len(CHECKS))
    assert list(post.solution.verdicts) == list(CHECKS)


def test_a_trial_that_fails_leaves_the_earlier_solution(fit_with):
    def check(plan, solution):
        return failed(KIND, "Worse.") if plan.repairs else doubted(KIND, "Perhaps.")

    post, changed = fit_with(check, Timing.AS_A_TRIAL)
    assert post.ok and repairs_of(post) == [] and len(changed) == 1
    assert list(post.solution.verdicts) == list(CHECKS)


def test_an_endless_repair_ends_with_the_budget_and_every_verdict(fit_with):
    post, changed = fit_with(lambda plan, _: doubted(KIND, "Perhaps."), Timing.AT_ONCE)
    assert len(changed) == len(repairs_of(post)) == MOST_REPAIRS
    assert list(post.solution.verdicts) == list(CHECKS)


def test_a_trial_that_finds_no_proper_posterior_refutes_the_run_that_passed(fit_with):
    def check(plan, solution):
        if plan.repairs:
            return failed(Kind.IMPROPER, "The trial ran away.")
        return doubted(KIND, "A trial may do better.")

    with pytest.raises(po.UnreliableError, match="The trial ran away"):
        fit_with(check, Timing.AS_A_TRIAL)
