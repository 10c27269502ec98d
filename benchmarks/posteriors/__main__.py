"""Time posteriori and its peers, store the results, and print the table of all that is stored."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from .reference import MODELS, SCALE_TESTS, load_data
from .score import best_peer, score_run, table
from .shapes import SHAPES

ROOT = Path(__file__).resolve().parents[2]
RESULTS = ROOT / "benchmarks" / "results"
PEERS = ("posteriori", "stanli-diag", "stanli-dense", "nutpie-diag", "nutpie-low_rank", "numpyro")

# The share of its usual warm-up and draws that a peer runs, where all would take over five
# minutes on two cores. 0 leaves it out: a short warm-up cannot learn the correlations of
# hundreds or thousands of parameters.
SHARES = {
    ("radon", "stanli-dense"): 0,
    **{
        (model, peer): 0
        for model in ("spatial", "measurement", "volatility", "wide", "pupils", "matches")
        for peer in ("stanli-dense", "nutpie-low_rank")
    },
    ("insteval", "stanli-diag"): 0.2,
    ("insteval", "stanli-dense"): 0,
    ("insteval", "nutpie-low_rank"): 0,
    ("insteval", "numpyro"): 0.2,
    ("logistic_1m", "stanli-diag"): 0.2,
    ("logistic_1m", "stanli-dense"): 0.2,
    ("logistic_1m", "nutpie-diag"): 0.3,
    ("logistic_1m", "nutpie-low_rank"): 0.3,
    ("logistic_1m", "numpyro"): 0.2,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("--reference", type=Path, help="the folder of reference posteriors")
    many = {"nargs": "+", "action": "extend"}
    parser.add_argument(
        "--model",
        **many,
        choices=[*MODELS, *SHAPES, *SCALE_TESTS],
        help="by default, all but the scale tests logistic_1m and insteval",
    )
    parser.add_argument(
        "--peer",
        **many,
        choices=[*PEERS, "stanli", "nutpie", "best"],
        help="by default, all; `best` is each model's best peer in the stored results",
    )
    parser.add_argument("--seeds", type=int, default=5, help="runs of each (default 5)")
    parser.add_argument("--table", action="store_true", help="run nothing; print what is stored")
    arguments = parser.parse_args()
    if arguments.seeds < 1:
        parser.error("--seeds must be at least 1")
    if not arguments.table:
        for model in sorted({*(arguments.model or MODELS)} - {*SHAPES, "logistic_1m"}):
            if arguments.reference is None:
                parser.error(f"{model} needs --reference PATH; --table prints stored results")
            if not (arguments.reference / model / "data.csv").exists():
                parser.error(f"--reference {arguments.reference} has no {model}/data.csv")
    return arguments


def run_once(folder: str, model: str, peer: str, seed: int, share: float) -> dict:
    """Fit in a fresh process, with empty caches for compiled models, and score the draws."""
    python = ROOT / ".venv/bin/python" if peer == "posteriori" else sys.executable
    # These would hold OpenBLAS to an older kernel, or let JAX reuse a compiled model.
    unset = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "JAX_COMPILATION_CACHE_DIR")
    environment = {key: value for key, value in os.environ.items() if key not in unset}
    with tempfile.TemporaryDirectory() as scratch:
        environment["PYTENSOR_FLAGS"] = f"base_compiledir={scratch}"
        arrays, output = f"{scratch}/data.npz", f"{scratch}/draws.npz"
        np.savez(arrays, **load_data(folder, model))
        job = [arrays, model, peer, seed, share, output]
        command = [python, "-m", "benchmarks.posteriors.worker", json.dumps(job)]
        subprocess.run(command, cwd=ROOT, env=environment, stdout=sys.stderr, check=True)
        with np.load(output) as saved:
            return {"seed": seed} | score_run(folder, model, dict(saved))


def run_seeds(folder: str, model: str, peer: str, seeds: int) -> bool:
    """Replace the stored runs of one contestant on one model, and say whether all finished."""
    share = SHARES.get((model, peer), 1)
    path, runs = _path(model, peer), []
    for seed in range(1, seeds + 1):
        label = f"{model}, {peer}, seed {seed}:"
        try:
            runs.append(run := run_once(folder, model, peer, seed, share))
        except subprocess.CalledProcessError as error:
            path.unlink(missing_ok=True)  # earlier figures must not stand in for a failure
            print(label, f"failed with status {error.returncode}", file=sys.stderr)
            return False
        outcome = f"{run['seconds']:.3g} s, ESS {run['ess']:.0f}"
        print(label, "\n    ".join([outcome, *(run["mismatches"] or [])[:5]]), file=sys.stderr)
    RESULTS.mkdir(exist_ok=True)
    path.write_text(json.dumps(runs, indent=1))
    return True


def stored(model: str) -> dict[str, list[dict]]:
    paths = {peer: _path(model, peer) for peer in PEERS}
    return {peer: json.loads(path.read_text()) for peer, path in paths.items() if path.exists()}


def chosen_peers(model: str, wanted: list[str]) -> list[str]:
    best = best_peer(stored(model)) if "best" in wanted else None
    chosen = [peer for peer in PEERS if peer == best or {peer, peer.split("-")[0]} & set(wanted)]
    return [peer for peer in chosen if SHARES.get((model, peer)) != 0]


def _path(model: str, peer: str) -> Path:
    return RESULTS / f"{model}.{peer}.json"


def main() -> None:
    arguments = parse_arguments()
    failed = [
        f"{peer} on {model}"
        for model in ([] if arguments.table else arguments.model or (*MODELS, *SHAPES))
        for peer in chosen_peers(model, arguments.peer or PEERS)
        if not run_seeds(str(arguments.reference), model, peer, arguments.seeds)
    ]
    shown = arguments.model or (*MODELS, *SHAPES, *SCALE_TESTS)
    print(table({model: stored(model) for model in shown}))
    for (model, peer), share in SHARES.items():
        if share == 0 and model in shown:
            print(f"\nNot run, as too slow: {peer} on {model}.")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
