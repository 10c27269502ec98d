"""Time the command's start, formulas beside formulaic, and `--by` beside a stanli loop.

Run: python benchmarks/command.py [start] [formulas] [segments]. The last needs .venv-peers, which
benchmarks/run makes.
"""

import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from functools import partial
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd

from posteriori.cli import main
from posteriori.codegen.jit import compile_module
from posteriori.data import read_table
from posteriori.formula import formula_recipe

PLANTS = str(Path(__file__).parents[1] / "examples" / "data" / "plants.csv")
COMMAND = [sys.executable, "-m", "posteriori"]
PROCESSES = {
    "import numpy": [sys.executable, "-c", "import numpy"],
    "posteriori --help": [*COMMAND, "--help"],
    "import formulaic": [sys.executable, "-c", "import formulaic"],
    "posteriori fit": [*COMMAND, "fit", PLANTS, "height ~ water + soil + (1 | bench)"],
}
FIXED = "y ~ scale(x) * f + log(z)"
SIZES = [(200, 20), (100_000, 3_000), (1_000_000, 30_000)]
PEER = [
    Path(__file__).parents[1] / ".venv-peers/bin/python",
    Path(__file__).with_stem("segments_peer"),
]
SEGMENTS, PEER_SEGMENTS, SEGMENT_ROWS = 1000, 100, 50
PREDICTORS = {"gaussian": 1, "bernoulli": 1, "poisson": 4}


def time_processes(rounds=9):
    """The best of several rounds, taken in turn so that a busy spell falls on all alike."""
    best = dict.fromkeys(PROCESSES, np.inf)
    for _ in range(rounds):
        for name, command in PROCESSES.items():
            start = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            best[name] = min(best[name], time.perf_counter() - start)
    for name, seconds in best.items():
        print(f"{name:20}{seconds:7.3f} s{seconds / best['import numpy']:6.1f} x import numpy")


def simulated(rows, groups):
    rng = np.random.default_rng(0)
    columns = {name: rng.uniform(1, 9, rows) for name in "xyz"}
    labels = {"f": rng.choice(list("abcd"), rows), "g": rng.integers(groups, size=rows)}
    return pd.DataFrame(columns | labels)


def build(formula, frame):
    return formula_recipe(formula).build(read_table(frame))


def milliseconds(call, rows):
    return 1e3 * min(timeit.repeat(call, number=1, repeat=max(3, 20_000 // rows)))


def time_models():
    print(f"\n{FIXED}\n     rows  groups  formulaic ms  model ms  with (x | g) ms  its peak MB")
    for rows, groups in SIZES:
        frame = simulated(rows, groups)
        grouped = partial(build, f"{FIXED} + (x | g)", frame)
        calls = (partial(formulaic.model_matrix, FIXED, frame), partial(build, FIXED, frame))
        peer, ours, with_groups = (milliseconds(call, rows) for call in (*calls, grouped))
        tracemalloc.start()
        grouped()
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"{rows:9}{groups:8}{peer:14.1f}{ours:10.1f}{with_groups:17.1f}{peak:13.1f}")


def write_segments(family, folder):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(SEGMENTS, SEGMENT_ROWS, PREDICTORS[family]))
    linear = 0.5 + 0.4 * x.sum(2)
    y = {
        "gaussian": rng.normal(linear),
        "bernoulli": rng.binomial(1, 1 / (1 + np.exp(-linear))),
        "poisson": rng.poisson(np.exp(linear)),
    }[family]
    np.savez(folder / "peer.npz", x=x[:PEER_SEGMENTS], y=y[:PEER_SEGMENTS])
    columns = {f"x{k}": x[..., k].ravel() for k in range(x.shape[2])}
    segment = np.repeat(np.arange(SEGMENTS), SEGMENT_ROWS)
    pd.DataFrame(columns | {"y": y.ravel(), "s": segment}).to_csv(folder / "all.csv", index=False)
    return f"y ~ {' + '.join(columns)}"


@contextlib.contextmanager
def one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    yield
    os.sched_setaffinity(0, cores)


def time_segments():
    """CPU time per segment on one core, from the file to checked summaries, with the same priors.

    The last figure is the time on the clock with all cores.
    """
    titles = f"{'compiled':>9}{'ms':>7}{'stanli':>8}{'ratio':>7}{'all cores':>11}"
    print(f"\n{'family':12}{'method':8}{titles}")
    for family in PREDICTORS:
        with tempfile.TemporaryDirectory() as path:
            folder, printed = Path(path), io.StringIO()
            command = ["fit", str(folder / "all.csv"), write_segments(family, folder), "--json"]
            priors = ["Intercept", "coefficients", *["sigma"] * (family == "gaussian")]
            command += [f"--prior={name}=Normal(0, 5)" for name in priors]
            command += ["--family", family, "--by", "s", "--seed", "1"]
            before, start = compile_module.cache_info().misses, time.process_time()
            with one_core(), contextlib.redirect_stdout(printed):
                assert main(command) == 0
            ours, start = (time.process_time() - start) / SEGMENTS, time.perf_counter()
            subprocess.run([*COMMAND, *command], check=True, capture_output=True)
            clock = (time.perf_counter() - start) / SEGMENTS
            reply = subprocess.check_output([*PEER, family, folder / "peer.npz"])
        theirs, expected = json.loads(reply.splitlines()[-1])
        fits = list(json.loads(printed.getvalue())["segments"].values())
        for fit, mean in zip(fits, expected, strict=False):
            intercept = fit["summary"]["Intercept"]
            assert abs(intercept["mean"] - mean) < 0.15 * intercept["sd"]
        compiled = compile_module.cache_info().misses - before
        figures = f"{compiled:9}{1e3 * ours:7.1f}{1e3 * theirs:8.1f}{theirs / ours:7.1f}"
        print(f"{family:12}{fits[0]['method']:8}{figures}{1e3 * clock:11.1f}", flush=True)


if __name__ == "__main__":
    parts = {"start": time_processes, "formulas": time_models, "segments": time_segments}
    for part in sys.argv[1:] or parts:
        parts[part]()
