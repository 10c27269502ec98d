import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse, stats

import posteriori as po
from posteriori.distributions.structured import Structure, StructuredNormal
from posteriori.graph import evaluate, symbol, topological

# A path of four areas, a pair and an island
PAIRS = [("a", "b"), ("b", "c"), ("c", "d"), ("e", "f")]
W = linalg.block_diag(np.eye(4, k=1), np.eye(2, k=1), 0)
W = W + W.T
ICAR_COVARIANCE = np.linalg.pinv(np.diag(np.maximum(W.sum(0), 1)) - W)
AREAS = list("abcdefg")


def chain(size, rho=0.6):
    """A covariance with a sparse inverse."""
    return linalg.toeplitz(rho ** np.arange(size))


def model_of(function, **data):
    return po.prior(function, data, draws=10, seed=0).model


def test_icar_is_the_singular_normal_of_each_part():
    prior = po.ICAR(sparse.csr_array(W), 1.7)
    x = prior.draw(np.random.default_rng(0), (40_000,))
    reference = stats.multivariate_normal(cov=1.7**2 * ICAR_COVARIANCE, allow_singular=True)
    assert_allclose(prior.log_density(x[:5]), reference.logpdf(x[:5]), rtol=1e-10)
    assert_allclose(np.cov(x.T), reference.cov, atol=5 * 1.7**2 * (2 / len(x)) ** 0.5)
    assert_allclose(prior.variance, reference.cov.diagonal(), rtol=1e-10)
    assert_allclose(prior.cov, reference.cov, atol=1e-10)
    assert prior.log_density(x[0] + 1) == -np.inf


def test_scaling_gives_each_part_a_typical_variance_of_one():
    logs = np.log(po.ICAR(W, 1, scaled=True).variance)
    assert_allclose([logs[:4].sum(), logs[4:6].sum(), logs[6]], 0, atol=1e-12)


def test_free_numbers_map_onto_the_constraints_without_a_jacobian():
    bends = np.diff(np.eye(9), 2, axis=0)
    constraints = np.vander(np.arange(9.0), 2).T
    support = Structure.from_precision(bends.T @ bends, constraints).support
    basis = support.transform(np.eye(7))[0]
    assert_allclose(basis @ basis.T, np.eye(7), atol=1e-12)
    assert_allclose(basis @ constraints.T, 0, atol=1e-12)
    assert_allclose(support.unconstrain(basis), np.eye(7), atol=1e-12)
    free = symbol("free", (7, 7))
    assert_allclose(evaluate([support.transform(free)[0]], {free: np.eye(7)})[0], basis)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, np.asarray])
@pytest.mark.parametrize(
    "precision",
    [
        lambda a, b, Q, D: Q / a**2,
        lambda a, b, Q, D: a * Q,
        lambda a, b, Q, D: Q * a * b,
        lambda a, b, Q, D: a * (D - b * (D - Q)),
        lambda a, b, Q, D: (b * (D - D) + (1 - b) * Q) / a,
        lambda a, b, Q, D: Q + a * D + b * (Q @ Q),
        lambda a, b, Q, D: Q,
    ],
)
def test_natural_forms_of_a_precision_match_scipy(kind, precision):
    Q = np.round(np.linalg.inv(chain(60)), 9)
    D, a, b = np.diag(Q.diagonal()), symbol("a"), symbol("b")
    x, point = np.random.default_rng(0).normal(size=60), {a: 1.3, b: 0.4}
    prior = po.MultivariateNormal(0.5, precision=precision(a, b, kind(Q), kind(D)))
    covariance = np.linalg.inv(precision(1.3, 0.4, Q, D))
    expected = stats.multivariate_normal(np.full(60, 0.5), covariance).logpdf(x)
    assert_allclose(evaluate([prior.log_density(x)], point)[0], expected, rtol=1e-10)


def test_a_sum_of_precisions_draws_with_its_covariance():
    a = symbol("a")
    stated = po.MultivariateNormal(0, precision=sparse.eye_array(7) - a * sparse.csr_array(W))
    prior = stated.map(lambda leaf: evaluate([leaf], {a: 0.4})[0])
    x = prior.draw(np.random.default_rng(0), (4000,))
    assert_allclose(np.cov(x.T), np.linalg.inv(np.eye(7) - 0.4 * W), atol=0.2)


def test_a_small_or_general_precision_is_inverted():
    prior = po.MultivariateNormal(0, precision=chain(3))
    assert_allclose(prior.cov, np.linalg.inv(chain(3)), atol=1e-12)


@pytest.mark.parametrize("is_sparse", [True, False])
def test_a_multiple_of_a_known_covariance_is_factored_once(is_sparse):
    A = chain(120) + 0.3 * (not is_sparse)

    def animal(m):
        m.sa = po.HalfNormal(1)
        m.u = po.MultivariateNormal(0, cov=m.sa**2 * A)

    sa, u = model_of(animal).unknowns
    assert (u.prior.structure.precision is not None) == is_sparse
    assert "cholesky" not in {node.op for node in topological([u.log_prior()])}
    x = np.random.default_rng(0).normal(size=120)
    found = evaluate([u.log_prior()], {sa.symbol: 0.7, u.symbol: x})[0]
    assert_allclose(found, stats.multivariate_normal(cov=0.49 * A).logpdf(x), rtol=1e-10)
    assert pickle.loads(pickle.dumps(u.prior)).structure.digest == u.prior.structure.digest


@pytest.mark.parametrize("by", ["covariance", "precision"])
def test_new_elements_follow_their_conditional_law(by):
    A, known, new = chain(6) + 0.3, [4, 0, 1], [2, 3, 5]
    if by == "covariance":
        structure = Structure.from_covariance(A)
    else:
        structure = Structure.from_precision(np.linalg.inv(A))
    values = np.tile([1.0, -2.0, 0.5], (20_000, 1))
    x = StructuredNormal(structure, 2.0, 1.0).given(
        np.array(known), values, np.random.default_rng(0)
    )
    slopes = np.linalg.solve(A[np.ix_(known, known)], A[np.ix_(known, new)])
    covariance = 4 * (A[np.ix_(new, new)] - A[np.ix_(new, known)] @ slopes)
    assert_allclose(x[:, known], values)
    assert_allclose(x[:, new].mean(0), 1 + (values[0] - 1) @ slopes, atol=0.06)
    assert_allclose(np.cov(x[:, new].T), covariance, atol=0.12)


@pytest.mark.parametrize(
    "graph",
    [W, pd.DataFrame(W, AREAS, AREAS).iloc[::-1], PAIRS, pd.DataFrame(PAIRS)],
    ids=["array", "frame", "pairs", "table"],
)
def test_every_form_of_a_graph_gives_the_same_labelled_prior(graph):
    def areas(m, area):
        m.u = po.ICAR(graph, 1).per(area)

    (u,) = model_of(areas, area=AREAS[::-1]).unknowns
    order = u.symbol.labels[0].positions(AREAS)
    assert_allclose(u.prior.cov[np.ix_(order, order)], ICAR_COVARIANCE, atol=1e-12)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (np.triu(W), "not symmetric: it is"),
        (-W, "negative weight"),
        (W[:5, :5], "has 5 rows, but 'area' has 7 labels"),
        (pd.DataFrame(W, AREAS, AREAS).iloc[:6, :6], "'g' is a label of 'area', but the graph"),
        ([*PAIRS, ("a", "z")], "name the area 'z'"),
        (np.where(W, np.nan, 0), "is nan between row"),
    ],
)
def test_a_bad_graph_is_refused(graph, message):
    def areas(m, area):
        m.u = po.ICAR(graph, 1).per(area)

    with pytest.raises((po.ModelError, po.DataError), match=message):
        model_of(areas, area=AREAS)


def test_matrices_that_are_not_positive_definite_are_refused():
    singular = sparse.csr_array(np.diag(W.sum(0)) - W)[:4, :4] / 3
    with pytest.raises(po.ModelError, match=r"not positive definite.*po\.ICAR"):
        po.MultivariateNormal(0, precision=singular / symbol("sd") ** 2)
    with pytest.raises(po.ModelError, match="no variance for 'c'"):
        Structure.from_covariance(np.eye(2)[[0, 1, 1]][:, [0, 1, 1]], labels=np.array(list("abc")))


def test_a_map_of_counts_fits_predicts_and_loads(tmp_path):
    graph = sparse.csr_array(W)

    def counts(m, area, y):
        m.sd = po.LogNormal(-1, 0.2)
        m.u = po.ICAR(graph, m.sd).per(area)
        m.observe(y, po.Poisson(20 * np.exp(m.u[area])))

    data = {"area": AREAS, "y": [10, 15, 25, 40, 18, 22, 30]}
    post = po.fit(counts, data, seed=1)
    assert_allclose(post["u"].draws[..., :4].sum(-1), 0, atol=1e-9)
    assert post["u"]["a"].mean < 0 < post["u"]["d"].mean
    post.save(tmp_path / "map.post")
    loaded = po.load(tmp_path / "map.post", counts)
    assert loaded.predict({"area": ["d"]}).mean == post.predict({"area": ["d"]}).mean


def test_areas_follow_the_rules_of_formulas():
    def areas(m, area, y):
        m.u = po.ICAR([*PAIRS, ("f", "z"), ("z", "z")], 1).per(area)
        m.observe(y, po.Normal(m.u[area], 1))

    prior = po.prior(areas, {"area": AREAS, "y": np.zeros(7)}, draws=10, seed=0)
    assert_allclose(
        prior.predict({"area": ["e", "f", "z"]}, noise=False).draws.sum(-1), 0, atol=1e-9
    )
    with pytest.raises(po.DataError, match="'q' is a label of 'area', but the graph"):
        prior.predict({"area": ["q"]})


def test_effects_of_areas_line_up_with_other_unknowns_per_area():
    order = list("gbadcfe")

    def areas(m, area):
        m.u = po.ICAR(pd.DataFrame(W, AREAS, AREAS), 1).per(area, levels=order)

    (u,) = model_of(areas, area=AREAS).unknowns
    places = [AREAS.index(label) for label in order]
    assert_allclose(u.prior.cov, ICAR_COVARIANCE[np.ix_(places, places)], atol=1e-12)
