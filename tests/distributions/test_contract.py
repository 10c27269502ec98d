"""The contract that every family keeps."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import posteriori.distributions as po
from posteriori.codegen.kernel import Kernel
from posteriori.errors import ModelError
from posteriori.graph import as_node, evaluate, symbol, topological, value_and_gradient
from tests.distributions.families import ARRAYS, IMPROPER, SCALARS
from tests.monte_carlo import z_limit

Q = np.array([1e-6, 0.013, 0.11, 0.47, 0.83, 0.995])
PROPER = [d for d, _ in SCALARS + ARRAYS]
CONTINUOUS = [d for d in PROPER + IMPROPER if not d.support.discrete]


def name(value):
    return type(value).__name__ if isinstance(value, po.Distribution) else ""


scalars = pytest.mark.parametrize(("d", "reference"), SCALARS, ids=name)
proper = pytest.mark.parametrize("d", PROPER, ids=name)
continuous = pytest.mark.parametrize("d", CONTINUOUS, ids=name)


def test_every_family_has_a_case():
    exported = [getattr(po, each) for each in po.__all__]
    families = {x for x in exported if isinstance(x, type) and issubclass(x, po.Distribution)}
    on_a_subspace = {po.ICAR}  # in structured/test_normals.py
    assert families - {po.Distribution} - on_a_subspace == {type(d) for d in PROPER + IMPROPER}


@scalars
def test_density_tails_and_quantiles_match_scipy(d, reference):
    x = reference.ppf(Q)
    assert_allclose(d.quantile(Q), x, rtol=1e-7, atol=1e-12)
    x = np.concatenate([x, x + 0.5, [-7.0, 40.0]])
    with np.errstate(divide="ignore"):
        expected = reference.logpmf(x) if d.support.discrete else reference.logpdf(x)
    seen = expected > -600  # some references underflow
    assert_allclose(d.log_density(x)[seen], expected[seen], rtol=1e-10, atol=1e-12)
    assert (d.log_density(x)[~seen] <= -600).all()
    assert_allclose(d.cdf(x), reference.cdf(x), rtol=1e-8, atol=1e-15)
    assert_allclose(np.exp(d.log_sf(x)), reference.sf(x), rtol=1e-8, atol=1e-14)


@scalars
def test_the_ends_of_the_line(d, reference):
    assert_allclose(d.cdf([-np.inf, np.inf]), [0, 1])
    assert_allclose(d.log_sf([-np.inf, np.inf]), [0, -np.inf])
    assert_allclose(d.log_density([-np.inf, np.inf]), -np.inf)
    assert_allclose(d.quantile([0, 1]), [d.support.low, d.support.high])


@scalars
def test_moments_and_mode_match_scipy(d, reference):
    assert_allclose([d.mean, d.variance, d.sd**2], [reference.mean(), *[reference.var()] * 2], 1e-6)
    assert (
        d.log_density(d.mode)
        >= d.log_density(d.quantile(np.linspace(0.01, 0.99, 99))).max() - 1e-12
    )


@scalars
def test_draws_follow_the_distribution(d, reference):
    rng = np.random.default_rng(1)
    x = d.draw(rng, (4000,))
    assert d.support.contains(x).all()
    u = reference.cdf(x) - (rng.random(4000) * reference.pmf(x) if d.support.discrete else 0)
    assert stats.kstest(u, "uniform").pvalue > 1e-4


@pytest.mark.parametrize(("d", "log_density"), ARRAYS, ids=name)
def test_array_families_match_their_reference(d, log_density):
    x = d.draw(np.random.default_rng(2), (20_000,))
    assert d.support.contains(x).all()
    assert_allclose(d.log_density(x[:5]), [log_density(each) for each in x[:5]], rtol=1e-10)
    if not isinstance(d, po.Ordered):
        for values, expected in [(x, d.mean), ((x - d.mean) ** 2, d.variance)]:
            error = values.std(0) / np.sqrt(len(x))
            assert (abs(values.mean(0) - expected) <= z_limit(error.size) * error).all()


@proper
def test_a_batch_equals_its_members(d):
    batch = d.map_rows(lambda leaf, event_ndim: np.stack([leaf] * 4)[:, None])
    assert (d.batch_shape, batch.batch_shape) == ((), (4, 1))
    rng = np.random.default_rng(3)
    assert np.shape(d.draw(rng)) == d.event_shape
    assert batch.draw(rng).shape == (4, 1, *d.event_shape)
    x = batch.draw(rng, (2, 4, 5))
    assert x.shape == (2, 4, 5, *d.event_shape)
    assert_allclose(batch.log_density(x), d.log_density(x))
    assert batch.log_density(x[0, 0, 0]).shape == (4, 1)
    figures = ["mean", "variance"] if d.event_shape else ["mean", "variance", "mode"]
    for figure in [] if isinstance(d, po.Ordered) else figures:
        assert np.shape(getattr(batch, figure)) == (4, 1, *d.event_shape)
        assert_allclose(getattr(batch, figure)[1, 0], getattr(d, figure), atol=1e-6)
    if not d.event_shape:
        assert_allclose(batch.quantile(Q), np.tile(d.quantile(Q), (4, 1)))


@proper
@pytest.mark.parametrize("symbolic_x", [False, True])
def test_nodes_give_what_arrays_give(d, symbolic_x):
    x = d.draw(np.random.default_rng(4), (80,))
    values = {}

    def to_symbol(value):
        values[node := symbol("leaf", value.shape)] = value
        return node

    symbolic, at = d.map(to_symbol), to_symbol(x) if symbolic_x else x
    summed = isinstance(d, po.BetaBinomial)
    for method in ["log_density"] + ([] if d.event_shape or summed else ["log_cdf", "log_sf"]):
        (found,) = evaluate([getattr(symbolic, method)(at)], values)
        assert_allclose(found, getattr(d, method)(x), rtol=1e-10, atol=1e-12)


@continuous
def test_constrain_is_a_bijection_with_the_stated_jacobian(d):
    support = d.support
    u = np.random.default_rng(5).normal(size=support.free_shape((2, 3, *d.event_shape)))
    x, total = support.constrain(u)
    assert support.contains(x).all()
    assert_allclose(support.unconstrain(x), u, atol=1e-9)
    free = symbol("u", u.shape)
    nodes = [as_node(each) for each in support.constrain(free)]
    assert "scan" not in {node.op for node in topological(nodes)}
    for found, expected in zip(evaluate(nodes, {free: u}), (x, total), strict=True):
        assert_allclose(found, expected, atol=1e-12)

    def coordinates(point):
        value = np.asarray(support.constrain(point.reshape(u.shape[2:]))[0])
        if value.ndim == 2:
            return value[np.tril_indices(len(value), -1 if isinstance(d, po.LKJ) else 0)]
        return value.ravel()[: point.size]

    expected = 0
    for point in u.reshape(6, -1):
        steps = 1e-6 * np.eye(point.size)
        slopes = [(coordinates(point + h) - coordinates(point - h)) / 2e-6 for h in steps]
        expected += np.linalg.slogdet(slopes)[1]
    assert_allclose(total, expected, atol=1e-5)


@continuous
def test_a_constrained_unknown_has_the_right_gradient_and_no_guard(d):
    u = symbol("u", d.support.free_shape(d.event_shape))
    x, log_jacobian = d.support.constrain(u)
    assert d.support.condition(x) is None
    total = as_node(d.log_density(x) + log_jacobian)
    point = np.random.default_rng(6).normal(size=u.shape) / 2
    _, slope = evaluate(value_and_gradient(total, u), {u: point})
    for step in 1e-6 * np.eye(point.size).reshape(-1, *u.shape):
        after, before = (evaluate([total], {u: point + h})[0] for h in (step, -step))
        assert_allclose(np.sum(slope * step), (after - before) / 2, atol=1e-11)


@proper
def test_a_parameter_outside_its_domain_is_refused_or_gives_no_finite_density(d):
    x = d.draw(np.random.default_rng(7), (30,))
    for parameter, domain in d.domains.items():
        if parameter not in d.parameters:
            continue
        for value in (-1.3 * d.parameters[parameter], d.parameters[parameter] + 1.5):
            if domain.contains(value).all():
                continue
            with pytest.raises(ModelError, match=parameter):
                type(d)(**d.parameters | {parameter: value})
            node = symbol(parameter, value.shape)
            density = type(d)(**d.parameters | {parameter: node}).log_density(x)
            (found,) = evaluate([density], {node: value})
            assert (np.isnan(found) | (found == -np.inf)).all()


@proper
def test_repr_is_the_call_and_nothing_changes(d):
    again = eval(repr(d), vars(po).copy()) if "..." not in repr(d) else copy.deepcopy(d)
    for ours, theirs in zip(d.leaves(), again.leaves(), strict=True):
        assert_allclose(ours, theirs)
    with pytest.raises(AttributeError, match="cannot be changed"):
        d.mean = 3


@pytest.mark.parametrize("d", IMPROPER, ids=name)
def test_improper_families_have_a_density_and_nothing_else(d):
    assert not d.proper
    assert not po.Ordered(d, 2).proper
    assert_allclose(d.log_density([2.0]), -np.log(2) if isinstance(d, po.LogFlat) else 0)
    for ask in (lambda: d.mean, lambda: d.cdf(1), lambda: d.draw(np.random.default_rng(0))):
        with pytest.raises(ModelError, match="improper"):
            ask()


def with_unknown_parameters(d, u):
    """The distribution with each continuous parameter moved by its share of the vector u."""
    used = 0

    def moved(part):
        nonlocal used
        if isinstance(part, tuple):
            return tuple(map(moved, part))
        parameters = dict(part.parameters)
        for key, value in parameters.items():
            domain = part.domains.get(key, po.COUNTS if part.support.discrete else po.REAL)
            if isinstance(value, po.Distribution | tuple):
                parameters[key] = moved(value)
            elif isinstance(value, np.ndarray) and not domain.discrete and key != "chol":
                free = domain.unconstrain(value)
                steps, used = u[used : used + free.size].reshape(free.shape), used + free.size
                parameters[key] = domain.constrain(free + steps)[0]
        return part.unchecked(**parameters)

    return moved(d)


@proper
def test_compiled_gradients_in_the_parameters(d):
    x = d.draw(np.random.default_rng(8), (70,))

    def total(u):
        moved = with_unknown_parameters(d, u)
        tails = 0 if d.event_shape else moved.log_cdf(x[:3]) + moved.log_sf(d.quantile(0.3))
        return np.sum(moved.log_density(x)) + np.sum(tails)

    u, point = symbol("u", (20,)), np.zeros(20)
    value, slope = Kernel(as_node(total(u)), u, optimise=False)(point)
    assert_allclose(value, total(point), rtol=1e-11)
    expected = [(total(step) - total(-step)) / 2e-6 for step in 1e-6 * np.eye(20)]
    assert_allclose(slope, expected, rtol=1e-5, atol=1e-5)
