"""One side in a process of its own. Arguments: its module, a folder, and the plan as JSON."""

import ctypes
import gc
import importlib
import json
import re
import sys
from pathlib import Path

import numpy as np

from benchmarks.jobs.worker import timed

from .cases import AVERAGES

_MOST_RUNS, _ENOUGH_SECONDS = 7, 0.5


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def measured(call, is_warm):
    """The least seconds and CPU seconds, the resident memory that a call adds, and its result."""
    if not is_warm:  # imports and compiling are paid once in a process
        call()
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Linux then forgets the earlier peak
    before = megabytes("VmRSS")
    result, first = timed(call)
    peak, times = megabytes("VmHWM") - before, [first]
    while len(times) < _MOST_RUNS and np.sum(times, 0)[0] < _ENOUGH_SECONDS:
        times.append(timed(call)[1])
    return [*np.min(times, 0), peak], result


def main(side, folder, plan):
    module, folder, plan = importlib.import_module(f".{side}", __package__), Path(folder), plan
    found, warm = [], set()
    for rows in plan["rows"]:
        for fit in plan["fits"]:
            calls = module.operations(fit, rows, folder)
            for operation in plan["operations"]:
                for name, call in calls.get(operation, {}).items():
                    try:
                        figures, result = measured(call, (operation, name) in warm)
                    except MemoryError:
                        figures, result = [np.inf] * 3, np.nan
                    warm.add((operation, name))
                    row = {"case": [operation, fit, rows], "name": name, "figures": figures}
                    if operation == "update":
                        row |= {"draws": f"{side}-{len(found)}.npy", "effective": result[1]}
                        np.save(folder / row["draws"], np.dstack([*result[0].values()]))
                    has_value = operation in ("loo", *AVERAGES)
                    found.append(row | ({"value": float(result)} if has_value else {}))
    (folder / f"{side}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:3], json.loads(sys.argv[3]))
