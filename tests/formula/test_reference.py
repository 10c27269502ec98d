"""Formulas against reference posteriors that other samplers made."""

import csv

import numpy as np
import pytest

import posteriori as po
from posteriori.data import read_table

CASES = {
    "kidiq": (
        "kid_score ~ mom_hs * mom_iq",
        {"priors": {"Intercept": "Flat()", "coefficients": "Flat()", "sigma": "Cauchy(0, 2.5)"}},
        {"beta[1]": "Intercept", "beta[2]": "mom_hs", "beta[4]": "mom_hs:mom_iq", "sigma": "sigma"},
    ),
    "wells": (
        "switched ~ (I(center(dist) / 100) + center(arsenic) + I(center(educ) / 4))^2",
        {"family": "bernoulli", "priors": {"Intercept": "Flat()", "coefficients": "Flat()"}},
        {
            "alpha": "Intercept",
            "beta[1]": "I(center(dist) / 100)",
            "beta[6]": "center(arsenic):I(center(educ) / 4)",
        },
    ),
    "sleepstudy": (
        "reaction ~ days + (days | subject)",
        {
            "priors": {
                "Intercept": "Normal(250, 100)",
                **dict.fromkeys(("days", "sd", "sigma"), "Normal(0, 50)"),
            }
        },
        {
            "beta[1]": "Intercept",
            "beta[2]": "days",
            "tau[1]": "sd(1|subject)",
            "tau[2]": "sd(days|subject)",
            "rho": "cor(1,days|subject)",
            "u1[308]": "days|subject[308]",
        },
    ),
    "eight_schools": (
        "y ~ 1 + (1 | school)",
        {"se": "sigma", "priors": {"Intercept": "Normal(0, 5)", "sd": "HalfCauchy(5)"}},
        {"mu": "Intercept", "tau": "sd(1|school)"},
    ),
    "grouseticks": (
        "ticks ~ C(year) + I((height - 460) / 100) + (1 | brood) + (1 | location)",
        {
            "family": "negative_binomial",
            "priors": {
                "Intercept": "Normal(0, 5)",
                "coefficients": "Normal(0, 2.5)",
                "sd": "HalfNormal(1)",
                "shape": "Gamma(2, rate=0.1)",
            },
        },
        {
            "alpha": "Intercept",
            "beta[2]": "year[T.97]",
            "sigma_brood": "sd(1|brood)",
            "phi": "shape",
        },
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_means_and_sds_match(reference, name):
    formula, options, names = CASES[name]
    summary = po.fit(
        formula, read_table(reference / name / "data.csv"), seed=1, **options
    ).summary()
    with (reference / name / "reference.csv").open() as file:
        expected = {row["parameter"]: row for row in csv.DictReader(file)}
    for theirs, ours in names.items():
        mean, sd, error = (float(expected[theirs][key]) for key in ("mean", "sd", "mcse_mean"))
        found = summary.loc[ours]
        assert abs(found["mean"] - mean) < 4.5 * np.hypot(error, found["mcse_mean"]), ours
        assert found["sd"] == pytest.approx(sd, rel=0.15), ours
