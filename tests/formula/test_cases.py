"""Faults that users of formula interfaces have met, each with its right answer."""

import numpy as np
import pytest

import posteriori as po


def assert_close(marginal, mean, sd):
    assert abs(marginal.mean - mean) < 0.15 * sd
    assert marginal.sd == pytest.approx(sd, rel=0.15)


def test_labels_that_look_like_numbers_or_gaps_match_at_prediction(tmp_path):
    effects = {"001": -10, "01": 0, "1": 10}
    lines = [
        f"{r},{s},{y + k % 2}"
        for r in ("NA", "EU", "AS")
        for s, y in effects.items()
        for k in range(4)
    ]
    (tmp_path / "old.csv").write_text("\n".join(["region,store,y", *lines]))
    priors = {"sd": 20, "sigma": 0.5}
    for formula in ("y ~ region + (1 | store)", "y ~ region + store"):
        post = po.fit(formula, tmp_path / "old.csv", priors=priors, seed=1)
        assert post.rows == 36
        assert "region[T.NA]" in list(post)
        for store, y in effects.items():
            (tmp_path / "new.csv").write_text(f"region,store\nNA,{store}\n")
            expected = post.predict(tmp_path / "new.csv", noise=False)
            assert expected.mean[0] == pytest.approx(y + 0.5, abs=0.1)
            assert expected.sd[0] < 0.5
        del priors["sd" if "sd" in priors else "sigma"]


@pytest.mark.parametrize("term", ["scale(x)", "I((x - mean(x)) / sd(x))", "poly(x, 1)"])
def test_transforms_are_frozen(term):
    y = [8.1, 12.9, 17.9, 23.1, 28.1, 32.9, 37.9, 43.1]
    post = po.fit(f"y ~ {term}", {"x": np.arange(10, 90, 10), "y": y}, seed=1)
    alone = post.predict({"x": [100]}, noise=False).mean[0]
    assert alone == pytest.approx(53.0, abs=0.3)
    assert post.predict({"x": [5, 100, 900]}, noise=False).mean[1] == pytest.approx(alone)
    assert post.predict({"x": 100}, noise=False).mean[0] == pytest.approx(alone)
    assert "keep their values for new rows" in post.explain()


def test_new_levels_are_refused_and_new_groups_drawn():
    data = {"f": list("abab" * 3), "g": list("uuuvvvwwwxxx"), "y": np.sin(np.arange(12))}
    post = po.fit("y ~ f + (1 | g)", data, priors={"sd(1|g)": 2, "sigma": 1}, seed=1)
    with pytest.raises(po.DataError, match=r"'f' is 'c' in row 1.*Known: 'a', 'b'"):
        post.predict({"f": ["a", "c"], "g": ["u", "u"]})
    draws = post.predict({"f": ["a"] * 3, "g": ["P", "P", "Q"]}, noise=False).draws
    assert np.array_equal(draws[..., 0], draws[..., 1])
    assert np.std(draws[..., 0] - draws[..., 2]) == pytest.approx(2.828, rel=0.05)


def test_a_stated_prior_is_on_the_reported_intercept():
    data = {"x": [10, 11, 12, 13], "y": [25, 27, 29, 31]}
    priors = {"Intercept": po.Normal(0, 0.1), "x": po.Normal(0, 10), "sigma": 1}
    post = po.fit("y ~ x", data, priors=priors, seed=1)
    assert_close(post["Intercept"], 0.002, 0.100)
    assert_close(post["x"], 2.4305, 0.0441)
    assert not post.model.priors_from_data
    assert post["sigma"].mean == 1
    with pytest.raises(po.ModelError, match=r"'Intercpt'.*Known: 'Intercept', 'x', 'sigma'"):
        po.fit("y ~ x", data, priors={"Intercpt": po.Normal(0, 1)})


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("no", "yes", "event"),
    [("no", "yes", "'yes'"), ("no", "Yes", "'Yes'"), (False, True, "1"), (0, 1, "1")],
)
def test_the_event_is_named_and_separation_is_harmless(no, yes, event, order):
    data = {"x": [-2, -1, 1, 2][::order], "y": [no, no, yes, yes][::order]}
    priors = dict.fromkeys(("Intercept", "x"), po.Normal(0, 2.5))
    post = po.fit("y ~ x", data, family="bernoulli", priors=priors, seed=1)
    assert_close(post["x"], 2.99, 1.53)
    assert f"The event is y = {event}" in post.explain()
    assert 1 < po.fit("y ~ x", data, family="bernoulli", seed=1)["x"].mean < 5


def test_only_rows_with_gaps_in_used_columns_are_dropped():
    data = {"x": np.arange(10.0), "y": np.cos(np.arange(10.0)), "other": np.ones(10)}
    data["y"][3] = data["x"][7] = data["other"][1:6] = np.nan
    data["f"] = list("aaaaaaabaa")
    post = po.fit("y ~ x", data, seed=1)
    assert post.rows == 8
    assert "Used 8 of 10 rows" in post.explain()
    assert "rows 3, 7" in post.explain()
    for term in ("f", "(1 | f)"):
        with pytest.raises(po.DataError, match="'f' has the single level 'a'"):
            po.fit(f"y ~ x + {term}", data)
    with pytest.raises(po.DataError, match="'x' is missing in row 1"):
        post.predict({"x": [1, None]})


def test_offsets_come_from_the_new_rows():
    data = {"k": [6, 11, 25], "exposure": [10, 20, 50]}
    priors = {"Intercept": po.Normal(0, 5)}
    post = po.fit("k ~ offset(log(exposure))", data, family="poisson", priors=priors, seed=1)
    assert_close(post["Intercept"], -0.656, 0.155)
    assert post.predict({"exposure": [100]}, noise=False).mean[0] == pytest.approx(52.5, abs=1.2)
    with pytest.raises(po.DataError, match="exposure"):
        post.predict({"k": [1]})


def test_trials_come_from_the_new_rows():
    data = {"k": [30, 50], "n": [100, 100], "rest": [70, 50]}
    post = po.fit("cbind(k, n - k) ~ 1", data, family="binomial", seed=1)
    assert post.predict({"n": [1000]}, noise=False).mean[0] == pytest.approx(400, abs=5)
    with pytest.raises(po.DataError, match="'n'"):
        post.predict({"k": [1]})
    post = po.fit("cbind(k, rest) ~ 1", data, family="binomial", seed=1)
    assert post.predict({"k": [0], "rest": [10]}).mean[0] == pytest.approx(4, abs=0.15)
