"""One timed fit in a fresh process. It takes a job as JSON and saves draws, time and memory."""

import importlib
import json
import pkgutil
import re
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

# An unrelated model is fitted first, which pays for lazy imports and once-per-install compiling.
WARM_UP_DATA = {"y": np.array([-1.2, -0.4, 0.1, 0.3, 0.9, 1.1, 1.6, 3.0])}


def warmed_posteriori():
    import posteriori as po

    from . import ours

    # The library imports these when a model first needs them, and imports are not timed.
    for name in ("special.cython_special", "linalg.cython_blas", "linalg.cython_lapack"):
        importlib.import_module(f"scipy.{name}")
    for part in ("posterior", "inference", "methods", "reductions", "codegen"):
        package = importlib.import_module(f"posteriori.{part}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)

    def warm_up(m, y):
        m.loc = po.Normal(0, 5)
        m.scale = po.HalfNormal(2)
        m.observe(y, po.StudentT(4, m.loc, m.scale))

    po.fit(warm_up, WARM_UP_DATA, method="nuts", seed=0)
    return ours.fit


def warmed_peer(peer: str, share: float):
    library, _, setting = peer.partition("-")
    fit = importlib.import_module(f".{library}_models", __package__).fit
    if setting:
        fit = partial(fit, setting=setting)
    fit("warm_up", WARM_UP_DATA, 0)
    return partial(fit, share=share)


def peak_megabytes() -> float:
    """Linux only; getrusage would count the parent's peak too."""
    status = Path("/proc/self/status")
    if not status.exists():
        return np.nan
    return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) * 1024 / 1e6


def main(arrays: str, model: str, peer: str, seed: int, share: float, output: str) -> None:
    fit = warmed_posteriori() if peer == "posteriori" else warmed_peer(peer, share)
    data = dict(np.load(arrays))
    start, cpu_start = time.perf_counter(), time.process_time()
    draws = {name: np.asarray(values) for name, values in fit(model, data, seed).items()}
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    np.savez(output, seconds=seconds, cpu_seconds=cpu_seconds, megabytes=peak_megabytes(), **draws)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
