"""One contestant in a process of its own. Arguments: its name, an output file, and the tasks."""

import importlib
import sys
import time
import tracemalloc

import numpy as np

from .tables import frame


def timed(call):
    start, cpu = time.perf_counter(), time.process_time()
    result = call()
    return result, np.array([time.perf_counter() - start, time.process_time() - cpu])


def main(contestant, output, *tasks):
    library, _, setting = contestant.partition("-")
    name = ".ours" if library == "posteriori" else f".with_{library}"
    module, saved = importlib.import_module(name, __package__), {}
    if tasks == ("questions",):
        for title, call in module.questions().items():
            tracemalloc.start()  # on a first call, which also pays for imports and compiling
            call()
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            saved[title] = np.append(timed(call)[1], peak)
    else:
        module.warm_up()
        for job in tasks:
            arguments = (job, frame(job), 1, *([setting] if setting else []))
            draws, saved[f"{job}/time"] = timed(lambda x=arguments: module.fit(*x))
            saved |= {f"{job}/{name}": np.asarray(each) for name, each in draws.items()}
    np.savez(output, **saved)


if __name__ == "__main__":
    main(*sys.argv[1:])
