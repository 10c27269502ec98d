"""Runs `model.stan` in stanli, on the arrays in a file, and adds its draws and CPU time to that."""

import sys
import time
from pathlib import Path

import numpy as np
import stanli

given = {name: x if x.ndim else x.item() for name, x in np.load(sys.argv[1]).items()}
code = (Path(__file__).parent / "model.stan").read_text()
start = time.process_time()
result = stanli.Model(stan_code=code, data=given, fast_math=True).sample(seed=1, refresh=0)
seconds = time.process_time() - start
scales = [np.reshape(result[name], (4, 1000, -1)) for name in ("sds", "sigma")]
np.savez(sys.argv[1], seconds=seconds, scales=np.concatenate(scales, axis=2))
