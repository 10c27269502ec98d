"""Runs the comparisons that are named on the command line, or all of them."""

import sys

from benchmarks.estimators import quality, speed

PARTS = {
    "bayes": speed.bayes,
    "regression": speed.regression,
    "rows": speed.rows,
    "exact": speed.exact,
    "matern": speed.matern,
    "large": speed.large,
    "quality": quality.report,
}

if unknown := set(sys.argv[1:]) - set(PARTS):
    sys.exit(f"There is no part {unknown.pop()!r}. Choose from {', '.join(PARTS)}.")
for name in sys.argv[1:] or PARTS:
    PARTS[name]()
