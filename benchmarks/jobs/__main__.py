"""Time each job's fit, predictions and effects, and the whole command, beside peers."""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from posteriori.diagnostics import diagnose

from .ours import NAMES
from .tables import JOBS

ROOT = Path(__file__).parents[2]
PEERS = str(ROOT / ".venv-peers" / "bin" / "python")
SAMPLERS = ["stanli-diag", "stanli-dense", "nutpie-diag", "nutpie-low_rank"]


def work(contestant, tasks):
    python = sys.executable if contestant == "posteriori" else PEERS
    with tempfile.TemporaryDirectory() as folder:
        output = f"{folder}/saved.npz"
        command = [python, "-m", "benchmarks.jobs.worker", contestant, output, *tasks]
        subprocess.run(command, check=True, cwd=ROOT, stdout=sys.stderr)
        if options.keep:
            shutil.copy(output, options.keep / f"{contestant}-{tasks[0]}.npz")
        return dict(np.load(output))


def fits(jobs, samplers):
    """The score is the least bulk or tail ESS per second. `gap` compares means, in sds."""
    results = {each: work(each, jobs) for each in ["posteriori", *samplers]}
    print("job | contestant | seconds | CPU seconds | ESS | our ratio | by CPU time | gap")
    for job in jobs:
        ours = None
        for contestant, saved in results.items():
            draws = np.dstack([saved[f"{job}/{name}"] for name in NAMES[job]])
            checks, times = diagnose(draws), saved[f"{job}/time"]
            ess = min(checks.ess_bulk.min(), checks.ess_tail.min())
            ours = ours or (ess / times, draws.mean((0, 1)))
            gap = np.abs((draws.mean((0, 1)) - ours[1]) / draws.std((0, 1))).max()
            ratios = " | ".join(f"{each:.1f}" for each in ours[0] / (ess / times))
            seconds = " | ".join(f"{each:.3f}" for each in times)
            print(job, contestant, seconds, f"{ess:.0f}", ratios, f"{gap:.2f}", sep=" | ")


def questions():
    ours, peer = (work(each, ["questions"]) for each in ("posteriori", "bambi"))
    print("task | seconds, CPU seconds, peak MB | Bambi's | ratios")
    for task, own in ours.items():
        print(
            task, *(np.round(x, 2).tolist() for x in (own, peer[task], peer[task] / own)), sep=" | "
        )


def command(reference):
    arguments = [str(reference / "sleepstudy" / "data.csv"), "reaction ~ days + (days | subject)"]
    processes = {
        "posteriori fit": [sys.executable, "-m", "posteriori", "fit", *arguments, "--seed", "1"],
        "Bambi script": [PEERS, str(Path(__file__).with_name("bambi_script.py")), *arguments],
    }
    for name, words in processes.items():
        for _ in range(2):  # the first run fills the caches of compiled code
            start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
            subprocess.run(words, check=True, capture_output=True)
            seconds, after = (
                time.perf_counter() - start,
                resource.getrusage(resource.RUSAGE_CHILDREN),
            )
        print(f"{name} | {seconds:.2f} s | {sum(after[:2]) - sum(before[:2]):.2f} CPU seconds")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("part", choices=["fits", "questions", "command"])
parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
parser.add_argument("--samplers", nargs="*", choices=SAMPLERS, default=SAMPLERS)
parser.add_argument("--reference", type=Path, help="the folder of reference data, for `command`")
parser.add_argument("--keep", type=Path, help="a folder in which to keep the draws")
options = parser.parse_args()
if options.part == "fits":
    fits(options.jobs, options.samplers)
elif options.part == "questions":
    questions()
elif options.reference is None:
    parser.error("command needs --reference")
else:
    command(options.reference.resolve())
