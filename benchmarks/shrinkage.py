"""python -m benchmarks.shrinkage {posteriori,stanli} [--cases NAME ...] [--chains N]

Effective draws per CPU second for shrinkage priors and a monotonic predictor, on simulated tables.
The time includes compiling, and the effective draws are the least among the coefficients and sigma.
Run each library in an environment that has it, and ArviZ. The first coefficients should agree.
"""

import argparse
import time

import arviz
import numpy as np

EXPECTED, LEVELS = 5, 6
NEIGHBOURS_CORRELATION = 0.95  # of the columns
# Each case's prior or term, its rows and its columns
CASES = {
    "horseshoe": ("horseshoe", 215, 100),
    "wide_horseshoe": ("horseshoe", 60, 200),
    "r2d2": ("r2d2", 215, 100),
    "monotonic": ("monotonic", 200, 2),
    "long_monotonic": ("monotonic", 3000, 2),
}
PRIORS = {"horseshoe": f"Horseshoe(expected={EXPECTED})", "r2d2": "R2D2()"}

# Stan's further parameters, the coefficients in terms of them, their priors, and a further term
STAN = {
    "horseshoe": (
        "real<lower=0> tau, slab; vector<lower=0>[K] own;",
        "z .* inv_sqrt(inv_square(tau * own) + 1 / (4 * slab))",
        f"""tau ~ cauchy(0, {EXPECTED}.0 / (K - {EXPECTED}) / sqrt(N) * sigma);
        slab ~ inv_gamma(2, 2); own ~ cauchy(0, 1);""",
        "",
    ),
    "r2d2": (
        "real<lower=0, upper=1> R2; simplex[K] phi;",
        "z .* sqrt(phi * R2 / (1 - R2)) * sigma",
        "phi ~ dirichlet(rep_vector(0.5, K));",
        "",
    ),
    "monotonic": (
        f"real step; simplex[{LEVELS - 1}] shares;",
        "2.5 * z",
        "step ~ normal(0, 1.5);",
        f"+ step * {LEVELS - 1} * append_row(0, cumulative_sum(shares))[level]",
    ),
}


def simulated(kind, rows, columns):
    """Standardised predictors and outcome, and each row's level."""
    rng = np.random.default_rng(rows)
    lags = np.abs(np.subtract.outer(range(columns), range(columns)))
    x = rng.normal(size=(rows, columns)) @ np.linalg.cholesky(NEIGHBOURS_CORRELATION**lags).T
    large = np.arange(0, columns, max(columns // EXPECTED, 1))
    y = rng.normal(x[:, large] @ (-1.0) ** np.arange(len(large)))
    level = 1 + np.arange(rows) % LEVELS
    y += np.log(level) * (kind == "monotonic")
    return {"X": (x - x.mean(0)) / x.std(0), "y": (y - y.mean()) / y.std(), "level": level}


def with_posteriori(kind, data, chains):
    """The draws of the coefficients and then sigma, shaped (chain, draw, parameter)."""
    import posteriori as po

    formula = "y ~ X + mo(level)" if kind == "monotonic" else "y ~ X"
    priors = {"coefficients": PRIORS[kind]} if kind in PRIORS else {}
    post = po.fit(formula, data, priors=priors, chains=chains, seed=1)
    return post[[*(f"X[{k}]" for k in range(data["X"].shape[1])), "sigma"]].draws


def with_stanli(kind, data, chains):
    """The same from Stan's default of 1,000 draws a chain, after 1,000 of warm-up."""
    import stanli

    parameters, coefficients, priors, term = STAN[kind]
    code = f"""data {{ int N, K; matrix[N, K] X; vector[N] y; array[N] int level; }}
    parameters {{ real alpha; real<lower=0> sigma; vector[K] z; {parameters} }}
    transformed parameters {{ vector[K] b = {coefficients}; }}
    model {{
        alpha ~ normal(0, 2.5); sigma ~ normal(0, 2.5); z ~ std_normal(); {priors}
        y ~ normal_id_glm(X, alpha {term}, b, sigma);
    }}"""
    rows, columns = data["X"].shape
    model = stanli.Model(stan_code=code, data=data | {"N": rows, "K": columns}, fast_math=True)
    draws = model.sample(seed=1, chains=chains, refresh=0)
    return np.dstack([np.reshape(draws[name], (chains, 1000, -1)) for name in ("b", "sigma")])


LIBRARIES = {"posteriori": with_posteriori, "stanli": with_stanli}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=LIBRARIES)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--chains", type=int, default=4)
    options = parser.parse_args()
    fit = LIBRARIES[options.library]
    fit("monotonic", simulated("monotonic", 50, 2), options.chains)  # pays for the imports
    print("| case | size | CPU s | least ESS per s | first coefficient |\n|---|---|---|---|---|")
    for name in options.cases:
        kind, rows, columns = CASES[name]
        data, start = simulated(kind, rows, columns), time.process_time()
        draws = fit(kind, data, options.chains)
        seconds = time.process_time() - start
        ess = min(float(arviz.ess(parameter)) for parameter in np.moveaxis(draws, -1, 0))
        first = f"{draws[..., 0].mean():.3f} ± {draws[..., 0].std():.3f}"
        print(f"| {name} | {rows:,} × {columns} | {seconds:.2f} | {ess / seconds:,.0f} | {first} |")


if __name__ == "__main__":
    main()
