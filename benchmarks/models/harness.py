"""Time one case in each library, compiling included, and score the draws."""

import json
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import posteriori as po
from posteriori.diagnostics import diagnose

from .case import Case, Stan

# Elements whose sd is below this are constants, such as the zeros of a Cholesky factor.
CONSTANT_SD = 1e-9


class Run(NamedTuple):
    """Wall-clock and CPU seconds, and the scored draws shaped (chain, draw, element)."""

    seconds: float
    cpu_seconds: float
    draws: np.ndarray

    @property
    def ess(self) -> float:
        """The least bulk or tail ESS."""
        found = diagnose(self.draws[..., self.draws.std((0, 1)) > CONSTANT_SD])
        return float(min(found.ess_bulk.min(), found.ess_tail.min()))


class Ours(NamedTuple):
    """Our run, what else it showed, and the job for the peer."""

    run: Run
    method: str
    summary_seconds: float
    peak_megabytes: float
    stan: Stan | None


def with_posteriori(make: Callable[[], Case], seed: int) -> Ours:
    """Fit at default settings, after an untimed fit of another model has loaded the libraries."""
    case = make()
    warm_up = {"x": np.arange(20.0), "y": np.arange(20) % 3}
    po.fit("y ~ x", warm_up, family="poisson", method="nuts", seed=0, progress=False).summary()

    start, cpu_start = time.perf_counter(), time.process_time()
    post = po.fit(case.model, case.data, seed=seed, progress=False, **case.options)
    names = case.scored(post) if callable(case.scored) else case.scored
    parts = [post[name].draws for name in names]
    fitted, cpu_seconds = time.perf_counter(), time.process_time() - cpu_start
    post.summary()
    summary_seconds = time.perf_counter() - fitted

    draws = np.dstack([part.reshape(*part.shape[:2], -1) for part in parts])
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    stan = case.stan(post) if case.stan else None
    run = Run(fitted - start, cpu_seconds, draws)
    return Ours(run, post.method, summary_seconds, megabytes, stan)


def with_stanli(stan: Stan, seed: int, python: str, most_seconds: float) -> Run | None:
    """Four chains of 1,000 draws after 1,000 of warm-up; None if they are not done in time."""
    job = json.dumps(stan._asdict() | {"seed": seed}, default=lambda array: array.tolist())
    with tempfile.TemporaryDirectory() as folder:
        job_file, result_file = Path(folder, "job.json"), Path(folder, "result.npz")
        job_file.write_text(job)
        command = [python, "-P", Path(__file__).with_name("with_stanli.py"), job_file, result_file]
        try:
            subprocess.run(command, check=True, timeout=most_seconds)
        except subprocess.TimeoutExpired:
            return None
        with np.load(result_file) as saved:
            return Run(float(saved["seconds"]), float(saved["cpu_seconds"]), saved["draws"])


def means_apart(ours: Run, theirs: Run, comparable: int | None) -> float:
    """The largest difference of the means, in posterior sds."""
    our_draws, their_draws = ours.draws[..., :comparable], theirs.draws[..., :comparable]
    differences = our_draws.mean((0, 1)) - their_draws.mean((0, 1))
    return float(np.abs(differences / our_draws.std((0, 1))).max())
