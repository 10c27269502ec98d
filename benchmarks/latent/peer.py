"""Runs `bym2.stan` in stanli, on the arrays in a file, and replaces them by its draws and time."""

import sys
import time
from pathlib import Path

import numpy as np
import stanli

file, *names = sys.argv[1:]
given = {name: x if x.ndim else x.item() for name, x in np.load(file).items()}
code = (Path(__file__).parent / "bym2.stan").read_text()
start = time.perf_counter()
result = stanli.Model(stan_code=code, data=given, fast_math=True).sample(seed=1, refresh=0)
seconds = time.perf_counter() - start
draws = np.stack([np.reshape(result[name], (4, 1000)) for name in names], axis=2)
np.savez(file, seconds=seconds, draws=draws)
