"""Expressions that every part of the graph and the code generator is tested on."""

import numpy as np
from scipy import special as sp

from posteriori import graph
from posteriori.graph import special

RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(37, 5))
WIDE = RNG.normal(size=(19, 60))
SERIES = RNG.normal(size=23)
GROUPS = RNG.integers(0, 7, size=37)
SIZE = 60


def covariance(x, order):
    root = x[: order * order].reshape(order, order)
    return root @ root.T + np.eye(order)


def garch(x):
    def step(variance, y):
        return 0.1 + x[1] ** 2 * (y - x[0]) ** 2 + sp.expit(x[2]) * variance, variance

    return graph.scan(step, np.exp(x[3]), SERIES)[1]


def hidden_markov(x):
    transition = special.softmax(x[:9].reshape(3, 3))
    emission = np.exp(-0.5 * (SERIES[:, None] - x[9:12]) ** 2)

    def step(belief, likelihood):
        joint = (belief @ transition) * likelihood
        return joint / joint.sum(), joint.sum()

    last, evidence = graph.scan(step, np.ones(3) / 3, emission)
    return np.log(evidence).sum() + last


def two_states(x):
    def step(state, row):
        level, trend = state
        value, group = row
        level = np.where(value > 0, level + trend, np.tanh(level) * x[:7][group])
        return (level, 0.5 * trend + value), (level * trend, x[8])

    rows = (SERIES * x[9], GROUPS[:23])
    (level, _), (products, same) = graph.scan(step, (x[7], 0.3), rows)
    return products * same + level


def nested_scans(x):
    def step(state, value):
        inner, _ = graph.scan(lambda s, w: (np.sin(s * w + value), None), state, x[:3])
        return inner, inner

    return graph.scan(step, x[3], SERIES)[1]


def kalman(x):
    def step(state, y):
        mean, cov = state
        low = graph.cholesky(cov + np.exp(x[0]) * np.eye(2))
        white = graph.solve_triangular(low, y - mean)
        gain = graph.solve_triangular(low, cov)
        return (mean + white @ gain, cov - gain.T @ gain + np.diag(np.exp(x[1:3]))), white

    return graph.scan(step, (x[3:5], np.eye(2)), TABLE[:9, :2])[1]


EXPRESSIONS = {
    "arithmetic": lambda x: (x[0] + x[:37] * TABLE[:, 0] - 3 / (2 + x[1:38] ** 2)) / x[5],
    "powers": lambda x: np.abs(x[:9]) ** x[9] + 2.0 ** x[:9] + x[:9] ** np.arange(9) + x[0] ** -2,
    "power of zero": lambda x: (np.arange(9.0) / np.exp(x[0])) ** sp.expit(x[1]),
    "distance of zero": lambda x: np.sqrt(np.arange(9.0) / np.exp(x[0])),
    "groups": lambda x: np.sin(x[:7][GROUPS] + x[7:10][GROUPS % 3] * TABLE[:, 1]),
    "row broadcast": lambda x: np.cos(TABLE * x[:5] + x[:37, None]),
    "outer": lambda x: np.exp(-((x[:20, None] - x[20:37]) ** 2)),
    "three axes": lambda x: np.sin(x.reshape(5, 4, 3)).sum((0, 2)) * x[:4],
    "column sums": lambda x: np.tanh(TABLE * x[:5]).sum(0) ** 2,
    "row sums": lambda x: np.tanh(TABLE * x[:5]).mean(1) ** 2,
    "wide sums": lambda x: np.tanh(WIDE * x).sum(1)[:, None] * np.sin(WIDE * x).sum(0),
    "centred": lambda x: (x - x.mean()) / x.std(ddof=1),
    "extremes": lambda x: x.max() * x[:7].min() + (TABLE * x[:5]).max(1) + x[:11].prod(),
    "interp": lambda x: np.interp(x, [-1, 0.3, 1], np.stack([x[0], x[1] ** 2, x[2]])),
    "clip": lambda x: np.clip(x, -0.5, x[0] ** 2) * np.maximum(x, 0),
    "unused branch": lambda x: np.where(x > 0, np.log(x) * np.sqrt(x), x * x),
    "unused scalar branch": lambda x: np.where(x[:9] > 9, np.log(-(x[0] ** 2)) * x[:9], x[:9]),
    "nested where": lambda x: np.where(x > 0, np.where(x < 1, np.log(x - x * x), np.log(x)), x),
    "conditions": lambda x: ((x > 0) & (x < 1) | ~(x > -1)) * x + np.sign(x) + x % 0.7,
    "stack": lambda x: np.stack([x[:20], np.ones(20), x[20:40] ** 2], 1) * x[:3],
    "concatenate": lambda x: np.concatenate([[0.0], x[:9] ** 2, x[3:5], [x[0]]]) * x[:13],
    "array of objects": lambda x: np.array([[x[0], 1.0], [x[1], x[2]]]) @ np.exp(x[3:5]),
    "transpose": lambda x: x.reshape(20, 3).T * x[:20] + np.flip(x.reshape(3, 20), 1),
    "triangles": lambda x: (
        np.tril(x[:36].reshape(6, 6)) + np.diag(x[:6]) * np.trace(x.reshape(6, 10))
    ),
    "running": lambda x: np.cumsum(x) * np.cumprod(np.cos(x / 5)) + np.cumsum(x[:3])[1],
    "running rows": lambda x: np.diff(np.cumsum(x.reshape(20, 3) ** 2, 0) ** 2, axis=1),
    "bincount": lambda x: np.bincount(GROUPS, weights=x[:37]) ** 2,
    "regression": lambda x: np.sin(TABLE @ x[:5]),
    "wide regression": lambda x: np.sin(WIDE @ x),
    "several outcomes": lambda x: special.softmax(TABLE @ x[:15].reshape(5, 3)),
    "vector times matrix": lambda x: np.sin(x[:37] @ TABLE) + (x[:5] @ TABLE.T)[:5] + x @ x,
    "unknown matrices": lambda x: x[:35].reshape(7, 5) @ x[20:].reshape(5, 8),
    "rows times matrix": lambda x: np.sin(x[:40].reshape(20, 2)) @ x[40:44].reshape(2, 2).T,
    "stacked products": lambda x: x.reshape(10, 2, 3) @ x.reshape(10, 3, 2),
    "small cholesky": lambda x: np.linalg.cholesky(covariance(x, 3)),
    "large cholesky": lambda x: np.linalg.cholesky(covariance(x, 7)),
    "small solve": lambda x: graph.solve_triangular(graph.cholesky(covariance(x, 3)), x[:3]),
    "large solve": lambda x: graph.solve_triangular(graph.cholesky(covariance(x, 6)), x[:6]),
    "transposed solve": lambda x: graph.solve_triangular(
        x[:36].reshape(6, 6) + 5 * np.eye(6), x[:18].reshape(6, 3), transposed=True
    ),
    "logsumexp": lambda x: (
        special.logsumexp(30 * x) + np.logaddexp.reduce(x.reshape(20, 3), axis=1)
    ),
    "logistic": lambda x: np.where(
        SERIES > 0, np.log(sp.expit(x[:23])), np.log(1 - sp.expit(x[:23]))
    ),
    "special": lambda x: (
        sp.betaln(np.exp(x), 2) + sp.erfc(x) + sp.xlogy(x, np.exp(x)) + sp.gamma(x)
    ),
    "trigonometry": lambda x: np.tan(x / 3) + np.arccos(np.tanh(x)) + np.sinh(x) + np.arctan(x),
    "garch": garch,
    "hidden markov": hidden_markov,
    "two states": two_states,
    "nested scans": nested_scans,
    "kalman": kalman,
    "no sequence": lambda x: graph.scan(lambda s, _: (x[0] * np.sin(s), s), x[1], steps=11)[1],
    "one step": lambda x: graph.scan(lambda s, w: (s * w, s + w), x[:2], x[None, 2:4])[1],
}


def python_scan(step, start, sequence=None, *, steps=0):
    """What `scan` means, as a plain loop."""
    rows = zip(*sequence, strict=True) if isinstance(sequence, tuple) else sequence
    state, outputs = start, []
    for row in [None] * steps if sequence is None else rows:
        state, output = step(state, row)
        outputs.append(output)
    if isinstance(output, tuple):
        return state, tuple(map(np.array, zip(*outputs, strict=True)))
    return state, np.array(outputs)


def scalar_of(expression):
    """A weighted sum, so that a misplaced element changes the result."""
    weights = np.random.default_rng(1).normal(size=np.shape(expression))
    return np.sum(expression * weights)


def finite_differences(output, x, point, step=1e-6):
    """The five-point stencil on the NumPy evaluation."""
    shifts = step * np.eye(point.size)
    at = {k: graph.evaluate_draws([output], {x: point + k * shifts})[0] for k in (-2, -1, 1, 2)}
    return (8 * (at[1] - at[-1]) - (at[2] - at[-2])) / (12 * step)
