"""What users of other libraries type first either works or names the remedy."""

import pandas as pd
import pytest

import posteriori as po

DATA = {"k": [1, 0, 4, 2, 7, 3], "soil": list("abcabc"), "x": [1, 2, 3, 4, 5, 7]}


def test_a_family_is_known_by_its_name_in_brms():
    assert "shape" in po.prior("k ~ x", DATA, family="negbinomial", seed=1)


def test_a_prior_on_a_factor_covers_its_levels():
    priors = {
        "soil": po.Normal(0, 2),
        "soil[T.c]": po.Normal(0, 3),
        "coefficients": po.Normal(0, 4),
    }
    found = po.fit("k ~ soil + x", DATA, priors=priors, seed=1).priors
    assert [found[name].sd for name in ("soil[T.b]", "soil[T.c]", "x")] == [2, 3, 4]


def test_advice_on_dates_can_be_typed_as_it_stands():
    data = DATA | {"laid on": pd.date_range("2020-01-01", periods=6).to_numpy()}
    with pytest.raises(po.DataError, match=r"days\(`laid on`\)"):
        po.fit("k ~ `laid on`", data)


def test_an_unknown_option_offers_those_of_the_fit_too():
    with pytest.raises(po.ModelError, match="Did you mean 'draws'"):
        po.fit("k ~ x", DATA, n_draws=10)


def test_records_and_a_row_of_a_frame_are_rows():
    frame = pd.DataFrame(DATA)
    post = po.fit("k ~ soil + x", frame.to_dict("records"), seed=1)
    assert post["x"].mean == po.fit("k ~ soil + x", frame, seed=1)["x"].mean
    one, each = post.predict(frame.iloc[-1], noise=False), post.predict(frame, noise=False)
    assert one.mean == pytest.approx(each.mean[-1:])
    assert post.update(frame.iloc[0]).rows == 7
    with pytest.raises(po.DataError, match="no named columns"):
        post.predict(frame["x"])


def test_dropped_rows_are_named_as_a_spreadsheet_numbers_them(tmp_path):
    frame = pd.DataFrame(DATA).assign(x=[1, 2, None, 4, 5, 7])
    frame.to_excel(tmp_path / "book.xlsx", index=False, startrow=3)
    post = po.fit("k ~ x", tmp_path / "book.xlsx", seed=1)
    assert "row 2, counting from 0 (line 7 of the file)" in post.explain()
