"""Equal outcomes do not make rows the same."""

import numpy as np
import pandas as pd
import pytest

import posteriori as po
from posteriori.errors import DataError

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"y": np.repeat([0, 1], 20), "x": RNG.normal(size=40), "z": RNG.random(40)})


def fitted(formula, rows):
    return po.fit(formula, rows, family="bernoulli", seed=1)


def test_fits_that_dropped_different_rows_are_refused():
    rows = ROWS.assign(x=ROWS["x"].mask(ROWS.index == 3), z=ROWS["z"].mask(ROWS.index == 7))
    with pytest.raises(DataError, match="has row 3"):
        po.compare(fitted("y ~ x", rows), fitted("y ~ z", rows))


def test_rows_in_another_order_are_refused():
    with pytest.raises(DataError, match="different orders"):
        po.compare(fitted("y ~ x", ROWS), fitted("y ~ z", ROWS.sort_values(["y", "z"])))


@pytest.mark.parametrize("x", [2 * ROWS["x"], RNG.permutation(ROWS["x"]), list("ab" * 20)])
def test_a_predictor_may_be_recoded(x):
    assert len(po.compare(fitted("y ~ x", ROWS), fitted("y ~ x", ROWS.assign(x=x))).to_frame()) == 2


def test_other_intervals_and_entries_are_other_events():
    rows = ROWS.assign(t=1 + ROWS["z"], zero=0)
    plain = po.fit("Surv(t, y) ~ 1", rows, seed=1).loo()
    po.compare(plain, po.fit("Surv(zero, t, y) ~ 1", rows, seed=1))
    with pytest.raises(DataError, match="times of entry"):
        po.compare(plain, po.fit("Surv(z, t, y) ~ 1", rows, seed=1))
    narrow, wide = (f'Surv(t, t + {width}, type="interval2") ~ 1' for width in (0.1, 0.2))
    with pytest.raises(DataError, match="ends of their intervals"):
        po.compare(po.fit(narrow, rows, seed=1), po.fit(wide, rows, seed=1))
