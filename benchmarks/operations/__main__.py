"""Time what is done with a finished fit beside the best peer, and print a Markdown table."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from posteriori.diagnostics import diagnose

from .cases import AVERAGES, FITS, OPERATIONS

ROOT = Path(__file__).parents[2]
PEERS = ROOT / ".venv-peers"


def work(side, folder):
    """Each measurement, with its `cost`: seconds, for an update per effective draw."""
    python = sys.executable if side == "ours" else PEERS / "bin" / "python"
    command = [
        python,
        "-m",
        "benchmarks.operations.worker",
        side,
        folder,
        json.dumps(vars(options)),
    ]
    path = {"PYTHONPATH": str(PEERS / "arviz-0.23")} if side == "older" else {}
    subprocess.run(command, check=True, cwd=ROOT, stdout=sys.stderr, env=os.environ | path)
    found = json.loads((folder / f"{side}.json").read_text())
    for each in found:
        each["cost"] = each["seconds"] = each["figures"][options.cpu]
        if "draws" in each:  # copies among reweighted draws hide from the ESS, so ours is capped
            checks = diagnose(np.load(folder / each["draws"]))
            each["cost"] /= min(*checks.ess_bulk, *checks.ess_tail, each["effective"] or np.inf)
    return found


def line(*cells):
    print("|", " | ".join(f"{x:.3g}" if isinstance(x, float) else str(x) for x in cells), "|")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--operations", nargs="+", choices=OPERATIONS, default=OPERATIONS)
parser.add_argument("--fits", nargs="+", choices=FITS, default=list(FITS))
parser.add_argument("--rows", nargs="+", type=int, default=[1000, 10_000])
parser.add_argument("--cpu", action="store_true", help="compare CPU time, for a busy machine")
options = parser.parse_args()
with tempfile.TemporaryDirectory() as name:
    ours = work("ours", Path(name))
    sides = ["interpret"] if set(options.operations) & set(AVERAGES) else []
    sides += ["peers", "older"] if set(options.operations) - set(AVERAGES) else []
    peers = [measurement for side in sides for measurement in work(side, Path(name))]
headings = ["operation", "fit", "rows", "seconds", "MB", "best peer", "its seconds", "its MB"]
line(*headings, "ratio")
line(*["---"] * (len(headings) + 1))
ratios = []
for own in sorted(ours, key=lambda x: (OPERATIONS.index(x["case"][0]), x["case"][1:])):
    best = min((each for each in peers if each["case"] == own["case"]), key=lambda x: x["cost"])
    case = [f"{own['case'][0]} {own['name']}".strip(), *own["case"][1:]]
    mine = [own["seconds"], round(own["figures"][2])]
    if np.isinf(best["cost"]):
        line(*case, *mine, best["name"], "", "out of memory", "")
        continue
    if not own["name"]:  # a named variant answers another question than the peer does
        np.testing.assert_allclose(own.get("value", 0), best.get("value", 0), rtol=1e-4)
    ratios.append(best["cost"] / own["cost"])
    theirs = [best["seconds"], round(best["figures"][2])]
    line(*case, *mine, best["name"], *theirs, ratios[-1])
if ratios:
    print(f"\nLeast ratio {min(ratios):.1f}; geometric mean {np.exp(np.log(ratios).mean()):.1f}.")
