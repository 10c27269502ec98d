"""The stanli loop of benchmarks/command.py, which runs this with the peers' Python."""

import json
import sys
import time

import numpy as np
import stanli

PROGRAM = """
data {{ int N; int K; matrix[N, K] X; {outcome} }}
parameters {{ real a; vector[K] b; {sigma} }}
model {{ a ~ normal(0, 5); b ~ normal(0, 5); {likelihood} }}
"""
PARTS = {
    "gaussian": (
        "vector[N] y;",
        "real<lower=0> s;",
        "s ~ normal(0, 5); y ~ normal_id_glm(X, a, b, s);",
    ),
    "bernoulli": ("array[N] int y;", "", "y ~ bernoulli_logit_glm(X, a, b);"),
    "poisson": ("array[N] int y;", "", "y ~ poisson_log_glm(X, a, b);"),
}

if __name__ == "__main__":
    family, path = sys.argv[1:]
    outcome, sigma, likelihood = PARTS[family]
    code = PROGRAM.format(outcome=outcome, sigma=sigma, likelihood=likelihood)
    segments, intercepts, start = np.load(path), [], time.process_time()
    for x, y in zip(segments["x"], segments["y"], strict=True):
        data = {"N": len(y), "K": x.shape[1], "X": x, "y": y}
        found = stanli.Model(stan_code=code, data=data, fast_math=True).sample(seed=1, refresh=0)
        found.summary()
        intercepts.append(float(np.mean(found.draws("a"))))
    print(json.dumps([(time.process_time() - start) / len(intercepts), intercepts]))
