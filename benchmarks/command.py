"""Time the command's start, and the step from a formula to a model against formulaic.

Run: python benchmarks/command.py
"""

import subprocess
import sys
import time
import timeit
import tracemalloc
from functools import partial
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd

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


if __name__ == "__main__":
    time_processes()
    time_models()
