"""Sample a Stan program on data in a JSON file, save the draws, and print the CPU seconds."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import stanli

program, data, draws = map(Path, sys.argv[1:])
code, values = program.read_text(), json.loads(data.read_text())
start = time.process_time()
model = stanli.Model(stan_code=code, data=values, fast_math=True)
fit = model.sample(seed=1, metric="dense_e", refresh=0)
print(time.process_time() - start)
np.save(draws, fit.draws())
