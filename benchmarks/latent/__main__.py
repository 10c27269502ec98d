"""python -m benchmarks.latent [CASE ...]: seconds, and the scored unknowns' least ESS and means.

The peer runs in the Python that PEERS names, by default that of .venv-peers; PEERS= skips it.
Memory is the process's peak so far, so run a large case by itself.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import posteriori as po
from benchmarks.latent.cases import CASES
from posteriori.diagnostics import diagnose


def show(name, library, seconds, draws, rest=""):
    ess, means = diagnose(draws).ess_bulk.min(), draws.mean((0, 1)).round(3)
    print(f"{name:12} {library:11} {seconds:8.2f} s  ESS {ess:6.0f}  {means}  {rest}", flush=True)


first = CASES["small_map"]()
po.fit(first.model, first.data, seed=0)  # loads the compiled routines
for name in sys.argv[1:] or CASES:
    case = CASES[name]()
    start, cpu_start = time.perf_counter(), time.process_time()
    post = po.fit(case.model, case.data, seed=1, progress=False, **case.options)
    draws = np.stack([post[scored].draws for scored in case.names], axis=2)
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu_start
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    show(name, "posteriori", seconds, draws, f"{post.method}, {cpu:.1f} CPU s, {gigabytes:.2f} GB")
    python = os.environ.get("PEERS", ".venv-peers/bin/python")
    if case.for_stan is None or not python:
        continue
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder) / "arrays.npz", **case.for_stan)
        subprocess.run([python, Path(__file__).parent / "peer.py", file, *case.names], check=True)
        with np.load(file) as result:
            show(name, "stanli", result["seconds"], result["draws"])
