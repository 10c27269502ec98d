"""One contract for every family and kind of term. Its cases are in `contract_cases`."""

import html
import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.cli import main
from posteriori.diagnostics import mcse_mean
from posteriori.formula.outcomes.families import FAMILIES
from posteriori.formula.terms.kinds import TERMS
from tests.formula.contract_cases import CASES, ROWS, Case
from tests.monte_carlo import z_limit

# The rows that are fitted before an update
FIRST_ROWS = ROWS - 8
SETTINGS = {"seed": 1, "draws": 250}
# In posterior sds. Default priors and knots follow the first rows, which moves an update this far.
SETTLED_EARLIER = 0.1


class Fitted(NamedTuple):
    case: Case
    rows: pd.DataFrame
    post: po.Posterior

    def expected(self, rows, post=None, **options):
        """Each row's expected outcome."""
        post = self.post if post is None else post
        return post.predict(rows, noise=False, var=self.case.var, **options)


@pytest.fixture(scope="module", params=CASES)
def fitted(request):
    case = CASES[request.param]
    rows = case.table()
    return Fitted(case, rows, po.fit(case.formula, rows, **case.options, **SETTINGS))


def test_every_family_and_kind_of_term_has_a_case():
    covered = {name for case in CASES.values() for name in case.covers}
    assert {*FAMILIES, *TERMS, "|", "offset"} <= covered


def test_predictions_scatter_about_their_expected_values(fitted):
    new = fitted.rows[:6]
    expected = fitted.expected(new).draws
    noise = fitted.post.predict(new, var=fitted.case.var).draws - expected
    if fitted.case.share_below is not None:
        noise = (noise < 0) - fitted.case.share_below
    assert np.all(noise.std((0, 1)) > 0)
    assert np.all(np.abs(noise.mean((0, 1))) < z_limit(noise[0, 0].size) * mcse_mean(noise))
    assert_allclose(fitted.expected(fitted.rows).draws[:, :, :6], expected, rtol=1e-6, atol=1e-9)


def test_means_average_predictions_and_an_effect_is_their_difference(fitted):
    case, rows, post = fitted
    rows = rows[:12].assign(n=1, **case.exactly_known)  # a mean of successes is of one trial
    asked = {"data": rows, "weights": np.ones(12), "var": case.var, "groups": "known"}
    means = post.means("x", [-1, 1], **asked).draws
    for place, x in enumerate([-1, 1]):
        by_hand = fitted.expected(rows.assign(x=x)).draws.mean(2)
        assert_allclose(means[:, :, place], by_hand, rtol=1e-6, atol=1e-9)
    effect = post.effect("x", [-1, 1], **asked).draws
    assert_allclose(effect.ravel(), np.diff(means, axis=2).ravel(), rtol=1e-6, atol=1e-9)


def test_means_are_about_all_fitted_rows(fitted):
    assert fitted.post.means(var=fitted.case.var, groups="known").about.rows >= fitted.post.rows


def test_the_simulated_truth_is_found(fitted):
    case, rows, post = fitted
    slope = post.effect("x", data=rows[:12], var=case.var)
    assert np.ravel(slope.mean / slope.sd)[-1] > 2.5
    for name, value in case.truth.items():
        low, high = post[name].interval(0.999)
        assert low < value < high, name


def test_leaving_a_row_out_costs_about_the_number_of_parameters(fitted):
    score = fitted.post.loo(var=fitted.case.var)
    parameters = sum(unknown.symbol.size for unknown in fitted.post.model.unknowns)
    assert np.isfinite(score.pointwise).all()
    assert 1 < score.p_loo < 1.6 * parameters + 1


def test_the_check_passes_data_from_the_model(fitted):
    findings = fitted.post.check(var=fitted.case.var)
    assert findings.names and findings.ok, findings


def test_a_saved_fit_has_the_same_figures(fitted, tmp_path):
    case, rows, post = fitted
    post.save(tmp_path / "a.fit", rows=case.predicts_from_rows)
    loaded = po.load(tmp_path / "a.fit")
    assert list(loaded) == list(post)
    for name in post:
        assert_allclose(loaded[name].mean, post[name].mean, rtol=1e-6, atol=1e-9)
    ours, theirs = fitted.expected(rows[:6], loaded), fitted.expected(rows[:6])
    assert_allclose(ours.mean, theirs.mean, rtol=1e-6, atol=1e-9)


def test_the_report_has_the_formula_the_parameters_and_plots(fitted):
    page = html.unescape(fitted.post.report())
    assert fitted.case.formula in page
    assert all(name in page for name in fitted.post if np.ndim(fitted.post[name].mean) == 0)
    assert "<picture>" in page


def test_the_command_and_an_update_give_the_fit_to_all_rows(fitted, tmp_path, capsys):
    case, rows, post = fitted
    rows[:FIRST_ROWS].to_csv(tmp_path / "first.csv", index=False)
    options = SETTINGS if case.flags else {**case.options, **SETTINGS}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    flags += case.flags(tmp_path) if case.flags else []
    saved = str(tmp_path / "first.fit")
    words = ["fit", str(tmp_path / "first.csv"), case.formula, *flags, "--save", saved, "--json"]
    assert main(words) == 0
    assert json.loads(capsys.readouterr().out)["rows"] == FIRST_ROWS - (ROWS - post.rows)

    updated = po.load(saved).update(rows[FIRST_ROWS:])
    assert updated.rows == post.rows
    ours, theirs = fitted.expected(rows[-6:], updated), fitted.expected(rows[-6:])
    error = np.hypot(mcse_mean(ours.draws), mcse_mean(theirs.draws))
    limit = z_limit(error.size) * error + SETTLED_EARLIER * theirs.sd
    assert np.all(np.abs(ours.mean - theirs.mean) < limit)
    assert_allclose(np.subtract(*ours.interval(0.8)), np.subtract(*theirs.interval(0.8)), rtol=0.25)
