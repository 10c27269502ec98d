"""python -m benchmarks.models [PATTERN ...]: our fit of each case beside stanli's.

A pattern picks cases by name, as in `odes/epidemic` or `'families/*'`; --list shows them. Seconds
are by the wall clock, with the model's compiling. ESS is the least bulk or tail ESS of the scored
parameters, and the ratio is our ESS per second over stanli's. The first run after an installation
also compiles the samplers, so repeat it.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

from . import families, joint, latent, odes, repeated, shrinkage, sparse, structured
from .harness import Ours, Run, means_apart, with_posteriori, with_stanli

KINDS = [families, joint, latent, odes, repeated, shrinkage, sparse, structured]
CASES = {
    f"{kind.__name__.rpartition('.')[2]}/{name}": make
    for kind in KINDS
    for name, make in kind.CASES.items()
}
OUR_COLUMNS = ["case", "method", "seconds", "CPU s", "ESS", "summary s", "peak MB"]
PEER_COLUMNS = ["stanli seconds", "its CPU s", "its ESS", "ratio", "means apart (sds)"]
# benchmarks/run makes this environment.
PEERS_PYTHON = Path(__file__).parents[2] / ".venv-peers/bin/python"


def in_new_process(name: str, seed: int) -> Ours:
    """So that no case reuses another's compiled model, and the peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(with_posteriori, CASES[name], seed).result()


def timings(run: Run) -> list[str]:
    return [f"{run.seconds:.2f}", f"{run.cpu_seconds:.2f}", f"{run.ess:,.0f}"]


def peer_cells(ours: Ours, options: argparse.Namespace) -> list[str]:
    if ours.stan is None or options.no_peer:
        return []
    theirs = with_stanli(ours.stan, options.seed, options.python, options.limit)
    if theirs is None:
        return [f"over {options.limit:g}"]
    ratio = (ours.run.ess / ours.run.seconds) / (theirs.ess / theirs.seconds)
    apart = means_apart(ours.run, theirs, ours.stan.comparable)
    return [*timings(theirs), f"{ratio:.3g}", f"{apart:.2f}"]


def show(cells: list[str]) -> None:
    blanks = [""] * (len(OUR_COLUMNS) + len(PEER_COLUMNS) - len(cells))
    print(f"| {' | '.join(cells + blanks)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN")
    parser.add_argument("--list", action="store_true", help="print the names, and fit nothing")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--python", default=PEERS_PYTHON, help="an interpreter that has stanli")
    parser.add_argument("--limit", type=float, default=600, help="seconds before stanli is stopped")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()

    names = []
    for pattern in options.patterns:
        matches = [name for name in CASES if fnmatch(name, pattern)]
        if not matches:
            parser.error(f"no case matches {pattern!r}; --list shows them")
        names += matches
    if options.list:
        print("\n".join(names))
        return
    if not options.no_peer and not Path(options.python).exists():
        parser.error(f"{options.python} does not exist: give --python or --no-peer")

    show(OUR_COLUMNS + PEER_COLUMNS)
    show(["---"] * len(OUR_COLUMNS + PEER_COLUMNS))
    for name in names:
        ours = in_new_process(name, options.seed)
        costs = [f"{ours.summary_seconds:.2f}", f"{ours.peak_megabytes:,.0f}"]
        show([name, ours.method, *timings(ours.run), *costs, *peer_cells(ours, options)])


if __name__ == "__main__":
    main()
