"""`Result`: all that the page shows of a fit, as plain values that pass between processes."""

import io
import math
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from posteriori.data import Table
from posteriori.errors import DataError, ModelError
from posteriori.explorer.analysis.priors import require_defaults_unchanged, shown_priors
from posteriori.explorer.analysis.question import REPORT, SAVED_FIT, TABLE, Question
from posteriori.posterior.marginals.marginal import Marginal
from posteriori.posterior.posterior import Posterior
from posteriori.posterior.report import overview, wording
from posteriori.spreadsheets import write_csv

# Rows of a table on the page, which is sent again with each reply
MOST_ROWS = 500
# Elements of an array beyond which it follows the other parameters, as group effects should
_LONGEST_IN_PLACE = 12
# A 95% interval is about this many sds wide, which gives a scale where there is no sd.
_SDS_IN_INTERVAL = 4


class Estimate(NamedTuple):
    """A scalar's median and 95% interval, with its prior's text if it has one of its own."""

    name: str
    median: float
    lower: float
    upper: float
    sd: float
    prior: str = ""
    is_alone: bool = False  # no element of an array

    @property
    def cells(self) -> list[str]:
        """The median and the interval, rounded as in the report."""
        return wording.rounded([self.median, self.lower, self.upper])

    @property
    def spread(self) -> float:
        """The sd, or what takes its place."""
        return self.sd if math.isfinite(self.sd) else (self.upper - self.lower) / _SDS_IN_INTERVAL


class Listing(NamedTuple):
    """The first estimates of `total`, and the Python that gives them, where the script has any."""

    title: str
    estimates: Sequence[Estimate]
    total: int
    python: str = ""


class Result(NamedTuple):
    """`verdict` starts with whether the fit passed its checks. `files` are by name."""

    ok: bool
    verdict: str
    warnings: Sequence[str]
    description: str
    parameters: Listing
    comparisons: Sequence[Listing]
    files: Mapping[str, bytes]


def result_of(post: Posterior, question: Question, table: Table, warned: Sequence[str]) -> Result:
    """`warned` are the warnings that were raised in the fit."""
    priors = shown_priors(post)
    require_defaults_unchanged(question.priors, priors)
    notes = [*post.remarks, *overview.data_warnings(post.fit)]
    warnings = [*warned, *(note for note in notes if not any(note in text for text in warned))]
    try:
        comparisons = _comparisons(post, question.means, table) if question.means else []
    except (DataError, ModelError) as error:
        comparisons = []
        warnings.append(f"There are no means by {question.means}. {error}")
    return Result(
        post.ok,
        "\n".join([" ".join(wording.verdict(post.fit)), *post.problems]),
        list(dict.fromkeys(warnings)),
        " ".join(overview.description(post.fit)),
        _parameters(post, priors),
        comparisons,
        _files(post),
    )


def _parameters(post: Posterior, priors: Mapping[str, str]) -> Listing:
    sizes = {name: math.prod(post[name].shape) for name in post}
    estimates: list[Estimate] = []
    for name in sorted(post, key=lambda name: sizes[name] > _LONGEST_IN_PLACE):
        if room := MOST_ROWS - len(estimates):
            estimates += _estimates(post[name], room, priors.get(name, ""))
    return Listing("Parameters", estimates, sum(sizes.values()))


def _estimates(marginal: Marginal, most: int, prior: str = "") -> list[Estimate]:
    names = marginal.scalar_names()[:most]
    statistics = marginal.head(len(names)).statistics(diagnostics=False)
    columns = [statistics[key].tolist() for key in ("median", "lower", "upper", "sd")]
    return [
        Estimate(name, median, lower, upper, sd, prior, is_alone=not marginal.shape)
        for name, median, lower, upper, sd in zip(names, *columns, strict=True)
    ]


def _comparisons(post: Posterior, column: str, table: Table) -> list[Listing]:
    """The means, and their slope along a number or their differences between labels."""
    means, python = post.means(column), f"post.means({column!r})"
    found = [_listing(f"The expected outcome by {column}, averaged over the rows", means, python)]
    if table.column(column).dtype.kind in "fiu":
        title = f"The average effect of {column}"
        return [*found, _listing(title, post.effect(column), f"post.effect({column!r})")]
    return [*found, _listing("Contrasts between those means", means.pairs(), f"{python}.pairs()")]


def _listing(title: str, marginal: Marginal, python: str) -> Listing:
    return Listing(title, _estimates(marginal, MOST_ROWS), math.prod(marginal.shape), python)


def _files(post: Posterior) -> dict[str, bytes]:
    summary, table = post.summary(), io.BytesIO()
    write_csv(table, [summary.index.name, *summary.columns], summary.itertuples())
    with tempfile.TemporaryDirectory() as folder:
        post.save(Path(folder, SAVED_FIT))
        saved = Path(folder, SAVED_FIT).read_bytes()
    return {
        REPORT: post.report().encode(errors="backslashreplace"),
        TABLE: table.getvalue(),
        SAVED_FIT: saved,
    }
