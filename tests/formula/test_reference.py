"""Formulas against reference posteriors that other samplers made."""

import csv

import numpy as np
import pytest

import posteriori as po
from posteriori.data import read_table
from tests.monte_carlo import z_limit

DIAMOND_COLUMNS = [
    *("carat", "log_x", "log_y", "log_z"),
    *(
        f"{name}_{k + 1}"
        for name, count in (("cut", 4), ("color", 6), ("clarity", 7))
        for k in range(count)
    ),
    *("carat_log_x", "carat_log_y", "carat_log_z"),
]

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
    "radon": (
        "log_radon ~ floor + (floor || county)",
        {
            "priors": {
                "Intercept": "Normal(0, 10)",
                "floor": "Normal(0, 10)",
                "sd": "HalfNormal(1)",
                "sigma": "HalfNormal(1)",
            }
        },
        {
            "mu_alpha": "Intercept",
            "mu_beta": "floor",
            "sigma_alpha": "sd(1|county)",
            "sigma_beta": "sd(floor|county)",
            "sigma_y": "sigma",
        },
    ),
    "election88": (
        "y ~ black * female + v_prev + (1|age) + (1|edu) + (1|age_edu) + (1|state) + (1|region)",
        {
            "family": "bernoulli",
            "priors": {
                "Intercept": "Normal(0, 100)",
                "coefficients": "Normal(0, 100)",
                "sd": "Uniform(0, 100)",
            },
        },
        {
            "beta[2]": "black",
            "beta[4]": "v_prev",
            "beta[5]": "black:female",
            "sigma_c": "sd(1|age_edu)",
            "sigma_d": "sd(1|state)",
            "d[7]": "1|state[7]",
        },
    ),
    "diamonds": (
        "log_price ~ " + " + ".join(f"center({name})" for name in DIAMOND_COLUMNS),
        {
            "priors": {
                "Intercept": "StudentT(3, 8, 10)",
                "coefficients": "Normal(0, 1)",
                "sigma": "HalfStudentT(3, 10)",
            }
        },
        {"Intercept": "Intercept", "sigma": "sigma"}
        | {f"b[{k}]": f"center({name})" for k, name in enumerate(DIAMOND_COLUMNS, 1)},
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
    limit = z_limit(len(names))
    for theirs, ours in names.items():
        mean, sd, error = (float(expected[theirs][key]) for key in ("mean", "sd", "mcse_mean"))
        found = summary.loc[ours]
        assert abs(found["mean"] - mean) < limit * np.hypot(error, found["mcse_mean"]), ours
        assert found["sd"] == pytest.approx(sd, rel=0.15), ours
