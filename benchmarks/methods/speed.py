"""VI, SMC, a black box and an update, on a logistic regression of wells, against peers.

    OMP_NUM_THREADS=1 .venv/bin/python -m benchmarks.methods.speed REFERENCE_FOLDER [PEER ...]

Times are CPU seconds on one thread after imports, with each side's compiling of the model. Errors
are the greatest among the coefficients, in sds of a long run of NUTS.
"""

import subprocess
import sys
import tempfile
import time

import numpy as np

import posteriori as po
from benchmarks.posteriors import ours, reference
from posteriori.codegen import jit
from posteriori.diagnostics import diagnose

from .hard import ROOT
from .speed_peers import log_density

PEERS = ("numpyro_vi", "pymc_vi", "pymc_smc", "emcee_ensemble")
ROWS = 500


def logistic(m, X, y):
    m.b = po.Normal(0, 2.5).per(X.shape[1])
    m.observe(y, po.Bernoulli(po.expit(X @ m.b)))


def timed(call, repeats=3):
    """The last result, and the median time of the calls after a first one that loads code."""
    seconds = []
    for _ in range(1 + repeats):
        jit.compile_module.cache_clear()
        began = time.process_time()
        found = call()
        seconds.append(time.process_time() - began)
    return found, float(np.median(seconds[1:]))


def main(folder, *peers):
    wells = reference.load_data(folder, "wells")
    columns = [wells[name][:ROWS] for name in ("dist", "arsenic", "educ")]
    X = np.column_stack([np.ones(ROWS), *((x - x.mean()) / x.std() for x in columns)])
    X = np.hstack([X, X[:, [1, 1, 2]] * X[:, [2, 3, 3]]])
    data = {"X": X, "y": wells["switched"][:ROWS].astype(float)}
    truth = po.fit(logistic, data, seed=0, draws=10_000)["b"]

    def show(name, draws, seconds):
        shift = np.abs(draws.mean((0, 1)) - truth.mean) / truth.sd
        stretch = np.abs(draws.std((0, 1)) / truth.sd - 1)
        rate = diagnose(draws).ess_bulk.min() / seconds
        print(
            f"| {name} | {seconds:.3f} | {shift.max():.2f} | {stretch.max():.2f} | {rate:.0f} |",
            flush=True,
        )

    def draws_by(*arguments, **options):
        return lambda: po.fit(*arguments, seed=1, threads=1, **options)["b"].draws

    print("| | seconds | error of means | error of sds | ESS a second |")
    for method in ("vi", "smc"):
        show(method, *timed(draws_by(logistic, data, method=method)))
    box = po.LogDensity(log_density(**data), {"b": np.zeros(X.shape[1])})
    show("LogDensity", *timed(draws_by(box), repeats=1))

    count = len(wells["switched"])
    cut = round(count / 1.01)
    first, more = (
        {k: x[rows] for k, x in wells.items()} for rows in np.split(np.arange(count), [cut])
    )
    post = po.fit(ours.wells, first, seed=1, threads=1)
    _, update = timed(lambda: ours.draws_of(post.update(more)), 5)
    _, refit = timed(lambda: ours.draws_of(po.fit(ours.wells, wells, seed=1, threads=1)), 5)
    print(
        f"| wells, 1% more rows: update | {update:.4f} |\n| wells, refit | {refit:.4f} |",
        flush=True,
    )

    with tempfile.TemporaryDirectory() as shared:
        np.savez(f"{shared}/data.npz", **data)
        for peer in peers or PEERS:
            command = [ROOT / ".venv-peers/bin/python", "-m", "benchmarks.methods.speed_peers"]
            subprocess.run([*command, peer, shared], cwd=ROOT, check=True)
            found = np.load(f"{shared}/{peer}.npz")
            show(peer, found["draws"], float(found["seconds"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
