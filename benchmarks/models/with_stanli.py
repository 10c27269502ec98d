"""Sample the Stan program in a JSON file, and save the scored draws with the time they took.

This runs in the peers' Python, which has no posteriori.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import stanli

WARM_UP = "parameters { real x; } model { x ~ std_normal(); }"


def main(job_file: str, result_file: str) -> None:
    job = json.loads(Path(job_file).read_text())
    stanli.Model(stan_code=WARM_UP, data={}).sample(seed=0, refresh=0)
    start, cpu_start = time.perf_counter(), time.process_time()
    model = stanli.Model(stan_code=job["code"], data=job["data"], fast_math=True)
    fit = model.sample(seed=job["seed"], metric=job["metric"], refresh=0)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    parts = [fit.draws(name).reshape(fit.n_chains, fit.n_draws, -1) for name in job["scored"]]
    np.savez(result_file, seconds=seconds, cpu_seconds=cpu_seconds, draws=np.dstack(parts))


if __name__ == "__main__":
    main(*sys.argv[1:])
