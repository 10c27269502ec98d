"""python -m benchmarks.default_priors [--runs N] [--designs ... | --terms] [--families ...]

Prints a line for each design and family, and then a table by design. Where a parameter is covered
in under 90% of the runs, the same tables are fitted again with very wide stated priors.
"""

import argparse
import time
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

import posteriori as po

from .designs import FAMILY_DESIGNS, FIRST_MEAN, Case
from .outcomes import OUTCOMES
from .terms import TERM_DESIGNS

DESIGNS = FAMILY_DESIGNS | TERM_DESIGNS
LEAST_COVERAGE = 0.9
# The chance, below which the reference's lead over the defaults on the same tables is not luck
SIGNIFICANCE = 0.05


class Run(NamedTuple):
    """Whether each parameter's 95% interval has its true value; empty if the fit was not ok."""

    covered: dict[str, bool]
    is_widened: bool = False
    has_remark: bool = False


class Cell(NamedTuple):
    """The runs of one design and family, and the parameters that fall short.

    Those that are `behind` do so where the reference does not, and by more than luck explains.
    """

    runs: list[Run]
    short: list[str]
    behind: list[str]


def run(case: Case, seed: int, weak: bool = False) -> Run:
    """One fit, with default priors or the reference's."""
    priors = case.weak_priors if weak else None
    options = {"family": case.family, **OUTCOMES[case.family].options, **case.options}
    try:
        post = po.fit(case.formula, case.rows, priors=priors, seed=seed, **options)
    except (po.UnreliableError, po.ModelError, po.DataError):
        return Run({})
    covered = {}
    for name, truth in case.truth.items():
        marginal = first_mean(post, case) if name == FIRST_MEAN else post[name]
        low, high = (np.ravel(end)[0] for end in marginal.interval())
        covered[name] = bool(low <= truth <= high)
    is_widened = any("as wide as usual" in note for note in post.model.notes)
    return Run(covered, is_widened, bool(post.remarks))


def first_mean(post: po.Posterior, case: Case) -> po.Marginal:
    return post.predict({name: values[:1] for name, values in case.rows.items()}, noise=False)


def coverage(runs: Sequence[Run], name: str) -> float:
    """The share of the runs that were ok."""
    found = [one.covered[name] for one in runs if one.covered]
    return float(np.mean(found)) if found else np.nan


def lead_is_significant(runs: Sequence[Run], references: Sequence[Run], name: str) -> bool:
    """A sign test on the tables that only one of the two fits covers."""
    pairs = [(a.covered, b.covered) for a, b in zip(runs, references, strict=True)]
    leads = [b[name] for a, b in pairs if a and b and a[name] != b[name]]
    return bool(stats.binom.sf(sum(leads) - 1, len(leads), 0.5) < SIGNIFICANCE)


def measure(design: str, family: str, count: int) -> Cell:
    """Fit `count` tables, and print the line."""
    start, key = time.process_time(), zlib.crc32(f"{design} {family}".encode())
    generators = (np.random.default_rng([key, seed]) for seed in range(count))
    cases = [DESIGNS[design].simulate(family, rng) for rng in generators]
    runs = [run(case, seed) for seed, case in enumerate(cases)]
    milliseconds = 1000 * (time.process_time() - start) / count
    shares = {name: coverage(runs, name) for name in cases[0].truth}
    short = [name for name, share in shares.items() if share < LEAST_COVERAGE]
    references = [run(case, seed, weak=True) for seed, case in enumerate(cases)] if short else []
    figures, behind = [], []
    for name, share in shares.items():
        figures.append(f"{name} {share:.0%}")
        if name in short:
            reference = coverage(references, name)
            figures[-1] += f" (reference {reference:.0%})"
            if reference >= LEAST_COVERAGE and lead_is_significant(runs, references, name):
                behind.append(name)
                figures[-1] += " BEHIND"
    ok, widened, remarks = np.sum([list(map(bool, one)) for one in runs], axis=0)
    counts = f"ok {ok}, widened {widened}, remarks {remarks} of {count}; {milliseconds:.0f} ms"
    print(f"{design} {family}: {counts}; {', '.join(figures)}", flush=True)
    return Cell(runs, short, behind)


def table_row(design: str, cells: Sequence[Cell]) -> str:
    """The figures of one design over its families."""
    runs = [one for cell in cells for one in cell.runs]
    ok, widened, remarks = np.mean([list(map(bool, one)) for one in runs], axis=0)
    covered = np.mean([hit for one in runs for hit in one.covered.values()])
    parameters = sum(max(len(one.covered) for one in cell.runs) for cell in cells)
    short, behind = (sum(len(cell[k]) for cell in cells) for k in (1, 2))
    shares = f"{ok:.1%} | {widened:.0%} | {remarks:.0%} | {covered:.1%}"
    return f"| {design} | {len(runs):,} | {shares} | {parameters} | {short} | {behind} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--terms", action="store_true", help="only the designs of kinds of term")
    parser.add_argument("--families", nargs="+", choices=OUTCOMES, default=list(OUTCOMES))
    options = parser.parse_args()
    cells = {}
    for design in TERM_DESIGNS if options.terms else options.designs:
        families = [family for family in options.families if family in DESIGNS[design].families]
        cells[design] = [measure(design, family, options.runs) for family in families]
    cells["all"] = [cell for of_design in cells.values() for cell in of_design]
    print("\n| design | runs | ok | widened | remark | covered | parameters | under 90% | behind |")
    print("|---" * 9 + "|")
    for design, of_design in cells.items():
        if of_design:
            print(table_row(design, of_design))


if __name__ == "__main__":
    main()
