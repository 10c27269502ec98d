"""Random small models, as text that can be pasted into a session, and their simulated data."""

import numpy as np

import posteriori as po

_UNKNOWNS = {
    "a": ["po.Normal(0, 2)", "po.Normal(1, 0.5)", "po.StudentT(6, 0, 1)", "po.Uniform(-2, 2)"],
    "s": ["po.HalfNormal(1)", "po.Gamma(4, rate=4)", "po.LogNormal(0, 0.4)", "po.Normal(1, 0.6)"],
    "t": ["po.Gamma(6, rate=8)", "po.LogNormal(-0.3, 0.3)", "po.InverseGamma(8, scale=6)"],
    "p": ["po.Beta(2, 3)", "po.Uniform(0, 1)"],
    "c": ["po.Bernoulli(0.4)", "po.Categorical([0.2, 0.5, 0.3])"],
    "b": [
        "po.Normal(0, 1).per(K)",
        "po.Normal(m.a, m.t).per(K)",
        "po.Normal(np.arange(K), 1 + np.arange(K))",
        "po.MultivariateNormal(np.ones(K), cov=np.eye(K) + 0.5)",
        "po.MultivariateNormal(m.a * np.ones(K), cov=m.t * (np.eye(K) + 0.5))",
    ],
    "u": [
        "po.Normal(0, 1).per(G)",
        "po.Normal(m.a, m.t).per(G)",
        "po.Normal(0, m.s).per(G)",
        "po.Normal(m.a * np.arange(G), m.t * (1 + np.arange(G)) / G)",
        "po.Normal(np.tanh(m.a), np.sqrt(m.t)).per(G)",
        "po.StudentT(4 + 3 * m.t, m.a, m.p + 0.5).per(G)",
        "po.Gamma(3, rate=m.t + 2).per(G)",
    ],
    "v": [
        "po.Normal(0, 1).per((G, K))",
        "po.Normal(m.b, m.t).per((G, K))",
        "po.Normal(m.u[:, None], 0.7).per((G, K))",
        "po.MultivariateNormal(m.b, cov=m.t * (np.eye(K) + 0.5)).per(G)",
    ],
}
_TERMS = """m.a; m.a * x; -m.a / 2; 0.3; 0 * m.a; m.c * x; m.p * z; np.tanh(m.a) * x; m.t * x
    X @ m.b; m.b @ X.T; (X * m.b).sum(1); m.b[0] * x; m.b[-1]; m.b[::-1] @ X.T; m.b.mean()
    X @ (m.b * m.t); X @ np.cumsum(m.b); X[:, :0] @ m.b[:0]; X @ (np.eye(K) @ (0 * X[:K].T @ x[:K]))
    X @ (np.eye(K) @ (np.eye(K) @ (0 * m.b))); np.log(m.b + 9 * (np.arange(K) == 0))[0]
    m.u[g]; m.u[g] * x; m.u[h]; m.u[g] - m.u[h]; (m.t * m.u)[g]; m.u[g] / m.t; m.u.sum() * z
    (m.u - m.u.mean())[g]; np.where(z, m.u[g], m.a); np.append(0, m.u)[g]; np.eye(G)[g] @ m.u
    (m.u * np.sqrt(m.t + np.arange(G)))[g]; np.tanh(m.u)[g]; np.bincount(g, m.u[h], G)[g] / len(x)
    m.v[g, 0]; (m.v[g] * X).sum(1); m.v.T[-1][h] * x; (m.v @ np.ones(K))[g]; (m.v * m.t)[g, -1]
    (X @ m.v.T)[np.arange(len(x)), g]; m.v.sum(0) @ X.T; np.where(x > 0, np.log(x * m.t), 0)
    np.stack([m.a * x, m.u[g]], 1) @ np.array([1.0, -2.0]); np.roll(m.u[g], 1)"""
_LIKELIHOODS = [
    "y, po.Normal({}, 1.5)",
    "y, po.Normal({}, m.s)",
    "y, po.Normal({}, m.s * (1 + z))",
    "y, po.Normal({}, np.sqrt(m.t))",
    "y, po.Normal({}, m.t + z)",
    "np.exp(y), po.LogNormal({}, m.t)",
    "y, po.StudentT(8, {}, 1)",
    "k > 1, po.Bernoulli(po.expit({}))",
    "k, po.Binomial(9, po.expit({}))",
    "k, po.Poisson(np.exp(({}) / 3))",
]
_FURTHER = [
    "m.observe(y[:2], po.Normal(m.a, 2))",
    "m.observe(y[:1], po.Normal(m.u[0], m.t))",
    "m.observe(z, po.Bernoulli(m.p), weights=w)",
    "m.observe(k, po.Poisson(m.t))",
    "m.factor(-0.5 * m.b**2)",
    "m.d = m.a + m.u.sum()",
]


def _choices(text):
    return [each.strip() for each in text.replace("\n", ";").split(";")]


def _function(random, statements):
    """The source of a model, with a prior for each unknown that the statements use."""
    for name in reversed(_UNKNOWNS):
        if any(f"m.{name}" in each.replace("m.factor", "") for each in statements):
            statements = [f"m.{name} = {random.choice(_UNKNOWNS[name])}", *statements]
    return "\n    ".join(["def model(m, x, z, X, g, h, y, k, w, G, K):", *statements])


def regular_model(random):
    """A model near the edge of what the reductions recognise, whose posterior is easy to sample."""
    mean = " + ".join(random.choice(_choices(_TERMS)) for _ in range(random.randint(1, 3)))
    weights = random.choice(["", "", ", weights=w", ", weights=w / 2"])
    statements = [f"m.observe({random.choice(_LIKELIHOODS).format(mean)}{weights})"]
    return _function(random, statements + random.sample(_FURTHER, random.choice([0, 0, 1])))


_LEAVES = """m.a; m.t; m.p; m.c; m.b; m.u; m.v; m.u[g]; m.a * x; x; X; g; x[:0]
    np.array(0); np.array(-1); np.array(1e300); np.array(np.nan)"""
_OPERATIONS = """{} + {}; {} * {}; {} / {}; {} ** {}; {} @ {}; {} % {}; {} > {}; -{}; {}[{}]; {}[0]
    {}[:0]; {}[::-1]; {}[:, None]; {}[99]; {}.T; np.log({}); np.exp({}); np.sqrt({}); po.expit({})
    np.sum({}); np.mean({}, 0); np.max({}); np.prod({}); np.cumsum({}); np.diff({}); np.std({})
    np.where({}, {}, {}); np.stack([{}, {}]); np.append({}, {}); np.outer({}, {}); np.diag({})
    po.softmax({}); po.logsumexp({}); np.linalg.cholesky({}); po.solve_triangular({}, {})
    np.bincount(g, {}); np.take({}, g); np.ravel({}); np.maximum({}, {})
    po.scan(lambda old, new: (old / 2 + new, old), {}, {})[1]"""
_USES = """m.observe(y, po.Normal({}, 1)); m.observe(y, po.Normal(np.sum({}), {})); m.d = {}
    m.observe(k, po.Poisson({})); m.observe(z, po.Bernoulli({}), weights=w); m.factor(-{}**2)
    m.e = po.Normal({}, 1); m.e = po.Gamma(2, rate={}); m.e = po.Uniform({}, {})
    m.observe(g, po.Categorical({})); m.observe(y[:0], po.Normal({}, 1))"""


def wild_model(random):
    """Any arithmetic on any shapes, most of it senseless."""

    def filled(template, depth):
        def part():
            if not depth or random.random() < 0.3:
                return f"({random.choice(_choices(_LEAVES))})"
            return f"({filled(random.choice(_choices(_OPERATIONS)), depth - 1)})"

        return template.format(*(part() for _ in range(template.count("{}"))))

    uses = [filled(random.choice(_choices(_USES)), 2) for _ in range(random.randint(1, 2))]
    return _function(random, ["m.factor(0 * m.a)", *uses])


def compiled(source):
    """The function that the source defines."""
    names = {"np": np, "po": po}
    exec(source, names)
    return names["model"]


def data_of(seed, rows, groups, width):
    """Long tables repeat their rows, so that equal ones are merged."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, width + 1))
    x = np.sign(x) if rows >= 200 else x
    g, h = rng.integers(0, groups, (2, rows))
    return {
        "x": x[:, 0],
        "X": x[:, 1:],
        "z": rng.integers(0, 2, rows),
        "g": g,
        "h": h,
        "y": np.round(rng.normal(0.5, 1.2, rows), 0 if rows >= 200 else 3),
        "k": rng.binomial(4, 0.4, rows),
        "w": rng.integers(0, 3, rows),
        "G": groups,
        "K": width,
    }


def sizes(random, fewest=1):
    """A seed and the numbers of rows, groups and columns, which often coincide."""
    rows = random.choice([fewest, 2, 3, 5, 17, 64, 200, 240])
    groups = random.choice([fewest, 2, 3, 5, 35, min(rows, 64)])
    return random.randrange(1000), rows, max(groups, min(rows, 1)), random.choice([fewest, 2, 3])


_OUTCOMES = {
    "y": ["gaussian", "student_t", "lognormal", "poisson"],
    "k": ["poisson", "negative_binomial", "zero_inflated_poisson", "ordinal", "gaussian"],
    "z": ["bernoulli", "categorical", "beta"],
    "exp(y)": ["gamma", "weibull", "exponential", "lognormal"],
    "cbind(k, 4 - k)": ["binomial"],
    "label": ["categorical", "bernoulli", "ordinal"],
}
_PIECES = """x; z; X; label; C(g); 0; 1; x:z; x * label; label / z; (x + z + w)^2; log(w); scale(z)
    I(x^2); I(1 / w); poly(x, 2); poly(z, 3); s(x); s(z); gp(x); offset(x); offset(log(w)); .; -x
    (1 | g); (x | g); (x || h); (0 + z | g); (1 | g/h); (1 | g:h); (label | h); (1 | x); (X | g)
    same; (1 | same); gaps; (gaps | g); huge; tiny; C(label, ref="b"); ifelse(z, x, w); y"""


def formula(random):
    """A formula and its options; now and then with a slip of the hand."""
    outcome = random.choice(list(_OUTCOMES))
    terms = [random.choice(_choices(_PIECES)) for _ in range(random.randint(1, 3))]
    text = f"{outcome} ~ {' + '.join(terms)}"
    if random.random() < 0.2:
        at = random.randrange(len(text))
        text = text[:at] + random.choice(["", *'()|~:*^-`,"0.']) + text[at + 1 :]
    options = random.choice([{}, {}, {}, {"weights": "w"}, {"censored": "z"}, {"se": "w"}])
    return text, {"family": random.choice(_OUTCOMES[outcome]), **options}


def table_of(*shape):
    """The same data as a table, with some awkward columns."""
    data = {name: x for name, x in data_of(*shape).items() if np.ndim(x)}
    x = data["x"]
    awkward = {"same": 0 * x + 3, "gaps": np.where(x > 1, np.nan, x), "tiny": x * 1e-200}
    return data | awkward | {"huge": x * 1e200, "label": np.array(list("abc"))[data["k"] % 3]}
