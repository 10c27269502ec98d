"""Time mixed models beside lme4, glmmTMB and ordinal, or compare them with long runs of NUTS."""

import argparse
from statistics import geometric_mean, median

from . import ours
from .models import CASES, SETS
from .peers import R

# A run with fewer effective draws is charged for the time that these would take.
LEAST_ESS = 1_000
# Seconds after which a contestant is not run again on a model
BUDGET = 3.0
_COLUMNS = ("model", "rows", "family", "method", "seconds", "ESS", "fastest peer", "its seconds")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/mixed/run", description=__doc__)
    names = ", ".join([*SETS, *CASES])
    parser.add_argument("names", nargs="*", default=["tuned"], help=f"any of {names}")
    parser.add_argument("--runs", type=int, default=5, help="of each contestant (default 5)")
    parser.add_argument("--check", action="store_true", help="compare with NUTS, and time nothing")
    return parser.parse_args()


def print_row(cells: list[object]) -> None:
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def race(name: str, r: R, most_runs: int) -> tuple[float, float]:
    """Print a model's row. Give the peers' time over ours, at their fastest and by default."""
    case = CASES[name]
    data = case.table(r.table)
    ours.fit(case, data.sample(min(len(data), 5_000), random_state=0), seed=0).summary()  # imports
    runs: list[ours.Run] = []
    while len(runs) < most_runs and sum(run.seconds for run in runs) < BUDGET:
        runs.append(ours.timed(case, data, seed=len(runs) + 1))
    charged = median(run.seconds * max(1, LEAST_ESS / run.ess) for run in runs)
    peers = {peer: median(x) for peer, x in r.seconds(case, data, most_runs, BUDGET).items()}
    fastest = min(peers, key=peers.get)
    usual = min(seconds for peer, seconds in peers.items() if "tuned" not in peer)
    ratios = peers[fastest] / charged, usual / charged
    seconds, ess = median(run.seconds for run in runs), median(run.ess for run in runs)
    about = [name, f"{len(data):,}", case.family, runs[0].method]
    print_row([*about, seconds, f"{ess:,.0f}", fastest, peers[fastest], *ratios])
    return ratios


def main() -> None:
    arguments, r = parse_arguments(), R()
    names = [name for asked in arguments.names for name in SETS.get(asked, [asked])]
    if arguments.check:
        for name in names:
            found = ours.mismatches(CASES[name], CASES[name].table(r.table))
            print(name, *found or ["agrees"], sep="\n    ", flush=True)
        return
    header = [*_COLUMNS, "ratio", "ratio to default settings"]
    print_row(header)
    print_row(["---"] * len(header))
    fastest, usual = zip(*(race(name, r, arguments.runs) for name in names), strict=True)
    means = f"{geometric_mean(fastest):.2f}, and {geometric_mean(usual):.2f} to default settings"
    print(f"\nGeometric mean of the ratios: {means}")


if __name__ == "__main__":
    main()
