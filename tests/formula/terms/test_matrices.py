"""gr(), car() and mm(), against dense algebra, and the forms of `matrices=`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import io, sparse

import posteriori as po
from posteriori.errors import DataError, ModelError
from tests.formula.terms.gaussian_twin import covariance, model_of

IDS = [1, 2, 3, 10, 20]
A = 0.5 ** np.abs(np.subtract.outer([0, 1, 3, 4, 7], [0, 1, 3, 4, 7])) + np.diag([0, 1, 0, 2, 0])
FRAME = pd.DataFrame(A, IDS, IDS)
PLACES = np.array([3, 0, 1, 4, 2, 0, 3])
ROWS = pd.DataFrame({"id": np.array(IDS)[PLACES], "x": [1, -2, 0.5, 1, 3, -1, 0]})
ROWS["y"] = [2, 0, 1, 4, 3, 1, 5]
RELATED = "y ~ (1 | gr(id, cov=A))"
IN_ROWS = np.ix_(PLACES, PLACES)


def written(name, write):
    def file(folder):
        write(folder / name)
        return folder / name

    return file


FORMS = {
    "array": A,
    "list": A.tolist(),
    "sparse": sparse.coo_matrix(A),
    "frame in another order": FRAME.iloc[[2, 0, 4, 1, 3], ::-1],
    "frame with text as its header": FRAME.rename(columns=str),
    "frame with a column of labels": FRAME.rename(columns=str).iloc[::-1].reset_index(),
    "csv": written("a.csv", FRAME.iloc[::-1].to_csv),
    "header alone": written("a.csv", lambda path: FRAME.to_csv(path, index=False)),
    "as by R": written("a.txt", lambda path: FRAME.to_csv(path, sep=" ", index_label=False)),
    "bare": written("a.txt", lambda path: np.savetxt(path, A)),
    "npy": written("a.npy", lambda path: np.save(path, A)),
    "npz": written("a.npz", lambda path: sparse.save_npz(path, sparse.csr_array(A))),
    "mtx": written("a.mtx", lambda path: io.mmwrite(path, sparse.coo_array(A))),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_matrix_gives_its_covariance(form, tmp_path):
    given = FORMS[form](tmp_path) if callable(FORMS[form]) else FORMS[form]
    found = covariance(RELATED, ROWS, {"sd(1|id)": 2}, matrices={"A": given})
    assert_allclose(found, 4 * A[IN_ROWS], atol=1e-12)


def test_a_precision_serves_relatives_without_rows():
    matrices = {"Q": pd.DataFrame(np.linalg.inv(A), IDS, IDS)}
    formula = "y ~ (1 | gr(id, prec=Q))"
    found = covariance(formula, ROWS[:3], {"sd": 1}, new={"id": IDS}, matrices=matrices)
    assert_allclose(found, A, atol=1e-12)


def test_rows_without_an_outcome_name_the_labels_of_an_array():
    rows = ROWS.assign(y=ROWS["y"].where(ROWS["id"] != 2))
    found = covariance(RELATED, rows, {"sd": 1}, new={"id": IDS}, matrices={"A": A})
    assert_allclose(found, A, atol=1e-12)


def test_related_slopes_have_the_kronecker_product():
    priors = {"sd(1|id)": 2, "sd(x|id)": 3, "cor": 0.4}
    found = covariance("y ~ (x | gr(id, cov=A))", ROWS, priors, matrices={"A": A})
    z = np.column_stack([np.ones(7), ROWS["x"]])
    assert_allclose(found, z @ [[4, 2.4], [2.4, 9]] @ z.T * A[IN_ROWS], atol=1e-12)


def test_terms_of_the_same_labels_are_named_by_their_matrices():
    priors = {"sd(1|gr(id, A))": 2, "sd(1|gr(id, D))": 5, "sd(1|id)": 3}
    formula, dominance = f"{RELATED} + (1 | id) + (1 | gr(id, prec=D))", np.diag([1.0, 2, 3, 4, 5])
    found = covariance(formula, ROWS, priors, matrices={"A": A, "D": dominance})
    expected = 4 * A + 9 * np.eye(5) + 25 * np.linalg.inv(dominance)
    assert_allclose(found, expected[IN_ROWS], atol=1e-12)


def test_the_default_prior_follows_the_unit_of_the_matrix():
    priors = [model_of(RELATED, ROWS, matrices={"A": k * A}).priors["sd(1|id)"] for k in (1, 1e4)]
    assert_allclose(priors[0].scale, 100 * priors[1].scale)


@pytest.mark.parametrize(
    ("term", "plain"),
    [
        ("(x | gr(id))", "(x | id)"),
        ("(x | gr(id, cor=FALSE))", "(x || id)"),
        ("(1 | gr(id, by=old))", "(0 + C(old) || id)"),
        ('s(id, bs="re")', "(1 | id)"),
    ],
)
def test_other_spellings_of_group_terms(term, plain):
    ours, theirs = (model_of(f"y ~ {x}", ROWS.assign(old=ROWS["id"] > 2)) for x in (term, plain))
    assert repr(ours.priors) == repr(theirs.priors)
    assert list(ours.recorded) == list(theirs.recorded)


AREAS = pd.DataFrame({"area": list("abcdef"), "y": [3.0, 1, 4, 1, 5, 9]})
# A chain, a pair, and the island f
PAIRS = [("a", "b"), ("b", "c"), ("c", "b"), ("e", "d")]
CHAIN = np.linalg.pinv([[1, -1, 0], [-1, 2, -1], [0, -1, 1]])
PARTS = [CHAIN, np.linalg.pinv([[1, -1], [-1, 1]]), np.ones((1, 1))]
MAP = 'y ~ car(W, gr=area, type="icar")'


@pytest.mark.parametrize("header", [True, False])
def test_each_part_of_a_map_sums_to_zero_and_an_island_is_independent(header, tmp_path):
    pd.DataFrame(PAIRS, columns=["from", "to"]).to_csv(
        tmp_path / "w.csv", index=False, header=header
    )
    for graph in (PAIRS, tmp_path / "w.csv"):
        found = covariance(MAP, AREAS, {"sd(car(area))": 2}, matrices={"W": graph})
        assert_allclose(found, 4 * sparse.block_diag(PARTS).toarray(), atol=1e-12)


def test_bym2_shares_a_typical_variance_and_covers_areas_without_rows():
    priors, rows = {"sd": 2, "rho(car(area))": 0.7}, AREAS[AREAS["area"] != "b"]
    graph = [*PAIRS, ("b", "b"), ("f", None)]
    found = covariance(MAP.replace("icar", "bym2"), rows, priors, AREAS, matrices={"W": graph})
    scaled = [part / np.exp(np.log(part.diagonal()).mean()) for part in PARTS]
    expected = 4 * (0.7 * sparse.block_diag(scaled).toarray() + 0.3 * np.eye(6))
    assert_allclose(found, expected, atol=1e-12)


TEAMS = pd.DataFrame({"a": list("ppqrsq"), "b": list("qpstpr"), "y": [1, 0, 3, 2, 6, 1]})
TEAMS = TEAMS.assign(wa=[1, 2, 0, 1, 3, 1], wb=[1, 1, 2, 4, 1, 1], x=[0.5, 1, -1, 2, 0, -2])


def memberships(weights):
    pairs = zip(("a", "b"), weights, strict=True)
    return sum(np.equal.outer(list(TEAMS[x]), list("pqrst")) * np.c_[share] for x, share in pairs)


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ("", np.full((2, 6), 0.5)),
        (", weights=cbind(wa, wb)", [TEAMS[w] / (TEAMS["wa"] + TEAMS["wb"]) for w in ("wa", "wb")]),
        (", weights=cbind(wa, wb), scale=FALSE", [TEAMS["wa"], TEAMS["wb"]]),
    ],
)
def test_members_share_one_set_of_effects(settings, weights):
    found = covariance(f"y ~ (1 | mm(a, b{settings}))", TEAMS, {"sd(1|mm(a, b))": 2})
    assert_allclose(found, 4 * memberships(weights) @ memberships(weights).T, atol=1e-12)


def averaged(formula, rows, priors, **options):
    """Each row's expected count in the population of groups, under the prior."""
    priors = {"Intercept": 0, **priors}
    prior = po.prior(formula, rows, family="poisson", priors=priors, seed=1, draws=10, **options)
    return prior.predict(rows, noise=False, groups="average").mean


def test_a_population_of_members_or_relatives_has_each_rows_own_variance():
    squares = np.sum(memberships(np.full((2, 6), 0.5)) ** 2, axis=1)
    assert_allclose(averaged("y ~ (1 | mm(a, b))", TEAMS, {"sd": 1}), np.exp(squares / 2))
    found = averaged("y ~ (x | mm(a, b))", TEAMS, {"sd": 1, "cor": 0.5})
    assert_allclose(found, np.exp(squares * (1 + TEAMS["x"] + TEAMS["x"] ** 2) / 2))
    found = averaged(RELATED, ROWS, {"sd": 1}, matrices={"A": A})
    assert_allclose(found, np.exp(A.diagonal()[PLACES] / 2))


def test_a_large_sparse_matrix_is_saved_as_arrays(tmp_path):
    size = 400
    matrix = sparse.diags_array([-0.4, 1.0, -0.4], offsets=[-1, 0, 1], shape=(size, size))
    rows = {"id": np.arange(size), "y": np.sin(np.arange(size))}
    options = {"matrices": {"Q": matrix}, "priors": {"sd": 1, "sigma": 1}, "seed": 1, "draws": 10}
    prior = po.prior("y ~ (1 | gr(id, prec=Q))", rows, **options)
    record = prior.model.recipe.to_json()["options"]["matrices"]["Q"]
    assert record["entries"].shape == (3 * size - 2,) and "dense" not in record


@pytest.mark.parametrize(
    ("formula", "matrix", "message"),
    [
        (RELATED, FRAME.drop(index=3, columns=3), "'id' is 3 in row 4.*'A' has no such label"),
        (RELATED, A[:4, :4], "4 rows without labels, but 'id' has 5"),
        (RELATED, FRAME + np.eye(5, k=1), "'A' is not symmetric.*from 1 to 2"),
        (RELATED, FRAME - 0.9 * np.eye(5), "'A' is not positive definite"),
        (RELATED, FRAME.rename(columns={3: 4}), "has a row 3, but no such column"),
        (RELATED, FRAME.rename(index={3: 2}), "Two rows .* have the label 2"),
        (RELATED, A[:, :4], r"shape \(5, 4\)"),
        (RELATED, [(1, 2), (2, 3), (3, 10)], "needs a square matrix"),
        ("y ~ (1 | gr(id, cov=B))", A, "names the matrix 'B'. Pass it"),
        ("y ~ (1 | gr(id, cov=2 * A))", A, "must be the name of a matrix"),
        ("y ~ gr(id, cov=A)", A, "belongs after a bar"),
        ('y ~ (1 | gr(id, dist="student"))', A, "is not supported"),
        ("y ~ car(A, gr=id)", A, "proper autoregression, which is not supported"),
        ('y ~ car(A, gr=id, type="escar")', A, "is not supported"),
        ('y ~ car(A, id, "icar")', [(1, 2), (2, 3), (3, 11)], "name the area 11, which 'id' never"),
        ('y ~ car(A, id, "icar")', np.eye(5), "no area has a neighbour"),
        ("y ~ (1 | mm(id))", A, "a column for each member"),
        ("y ~ (1 | mm(id, y, weights=cbind(x, y)))", A, "cannot be its own predictor"),
        ("y ~ (1 | mm(id, x, weights=cbind(x, id)))", A, "'x' is -2 in row 1"),
    ],
)
def test_a_mistake_is_named(formula, matrix, message):
    with pytest.raises((DataError, ModelError), match=message):
        model_of(formula, ROWS, matrices={"A": matrix})


def test_an_array_is_refused_beside_categories_in_another_order():
    rows = ROWS.assign(id=pd.Categorical(ROWS["id"], IDS[::-1]))
    with pytest.raises(DataError, match="order of its rows is unclear"):
        model_of(RELATED, rows, matrices={"A": A})


def test_a_member_of_no_weight_needs_no_label():
    formula, priors = "y ~ (1 | mm(a, b, weights=cbind(wa, wb)))", {"sd": 1}
    expected = covariance(formula, TEAMS, priors)
    gaps = TEAMS.assign(a=TEAMS["a"].where(TEAMS["wa"] > 0))
    assert_allclose(covariance(formula, gaps, priors), expected)
    assert_allclose(covariance(formula, TEAMS, priors, new=gaps), expected)
    unknown = TEAMS.assign(a=TEAMS["a"].where(TEAMS["wa"] < 3))
    assert len(covariance(formula, unknown, priors)) == 5
    assert model_of(f"{formula} + a", gaps).rows == 5


@pytest.mark.parametrize("prefix", ["", "calf "])
def test_a_matrix_without_labels_is_refused_where_text_and_numbers_sort_apart(prefix):
    rows = ROWS.assign(id=[f"{prefix}{label}" for label in ROWS["id"]])
    with pytest.raises(DataError, match=f"'{prefix}10' of 'id' sorts before '{prefix}2'"):
        model_of(RELATED, rows, matrices={"A": A})


def test_rows_without_labels_have_different_members():
    rng = np.random.default_rng(0)
    rows = {"a": rng.integers(6, size=60), "b": rng.integers(6, size=60), "y": rng.random(60)}
    priors = {"Intercept": 0, "sd": 2, "sigma": po.HalfNormal(1)}
    post = po.fit("y ~ (1 | mm(a, b))", rows, family="lognormal", priors=priors, seed=1)
    average = post.predict({"x": [0]}, groups="average").draws[..., 0]
    assert_allclose(np.log(average), (2**2 / 2 + post["sigma"].draws ** 2) / 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("term", "variances"),
    [
        ("gr(id, cov=A)", A.diagonal()[PLACES]),
        ("mm(id, other)", [1, 1, 0.5, 0.5, 0.5, 0.5, 0.5]),
        ("mm(id, other, weights=cbind(w, 1 - w))", [1, 1, 0.5, 0.82, 0.5, 1, 0.5]),
    ],
)
def test_each_row_has_its_own_variance_in_a_mean_over_the_population(term, variances):
    rows = ROWS.assign(other=[10, 1, 1, 1, 1, 2, 1], w=[0.5, 0.5, 0.5, 0.9, 0.5, 1, 0.5])
    options = {"matrices": {"A": FRAME}} if "cov" in term else {}
    priors = {"Intercept": 0, "sd": 1, "sigma": po.HalfNormal(1)}
    formula = f"I(y + 1) ~ (1 | {term})"
    post = po.fit(formula, rows, family="lognormal", priors=priors, seed=1, **options)
    expected = np.exp(np.divide(variances, 2)).mean() * np.exp(post["sigma"].draws ** 2 / 2)
    assert_allclose(post.means().draws, expected, rtol=1e-6)


def test_a_row_without_a_label_has_a_typical_variance():
    priors = {"Intercept": 0, "sd": 1, "sigma": po.HalfNormal(1)}
    options = {"matrices": {"A": pd.DataFrame(np.diag([9, 1, 4, 1, 5]), IDS, IDS)}, "seed": 1}
    post = po.fit(
        "I(y + 1) ~ (1 | gr(id, cov=A))", ROWS, family="lognormal", priors=priors, **options
    )
    average = post.predict({"x": [0]}, groups="average").draws[..., 0]
    assert_allclose(np.log(average), (4 + post["sigma"].draws ** 2) / 2, rtol=1e-6)
