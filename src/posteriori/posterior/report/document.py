"""What the report says, and in which order."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence

import numpy as np

from posteriori import storage
from posteriori.blas import one_blas_thread
from posteriori.errors import DataError, ModelError
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.plots.page import Html, bullets, document, picture, table, tag
from posteriori.posterior.marginals.display import printable
from posteriori.posterior.marginals.quantity import statistics_of
from posteriori.posterior.prediction.parameters import parameter
from posteriori.posterior.report import wording
from posteriori.posterior.report.overview import dropped_rows
from posteriori.posterior.report.plotting import chart_of
from posteriori.version import __version__

_LONGEST_IN_FULL, _MOST_LISTED, _MOST_SENTENCES = 8, 2000, 20
_HEADINGS = ["", "Estimate", "95% from", "95% to", "R-hat", "Effective draws"]
_ABOUT_ESTIMATES = ("The event", "The reference", "Each category")
_PLOTS = {
    "intervals": (
        "The estimates and their uncertainty",
        "Each has its own scale. A dotted line marks zero.",
    ),
    "regression": (
        "What the model expects",
        "One predictor varies, and the outcome is averaged over the others as in the data.",
    ),
    "shrinkage": (
        "What the groups learn from each other",
        "A group with little data of its own is drawn towards the others.",
    ),
    "predictive": (
        "Does the model resemble the data?",
        "Where the data stand apart from the simulations, the model misses something.",
    ),
    "prior": (
        "What the data changed",
        "The prior is the belief before the data, the likelihood is what the data say, and the "
        "posterior joins the two. Where it follows the likelihood, the prior hardly matters.",
    ),
    "trace": (
        "Do the runs agree?",
        "Independent chains should overlap on the left, and have level histograms on the right.",
    ),
    "pairs": (
        "How the estimates depend on each other",
        "A narrow slanted cloud means that the data settle a combination better than either part.",
    ),
}


@one_blas_thread()
@np.errstate(all="ignore")  # the draws of a failed fit may be infinite
def page_of(post: Fit, title: str | None, questions: Sequence[str]) -> str:
    """The report as HTML."""
    title = title or wording.title_of(post)
    formula = formula_of(post.model)
    text = formula.text if formula else None
    answers = [wording.answer(each, wording.probability_of(post, each)) for each in questions]
    priors = [[name, repr(prior)] for name, prior in post.model.priors.items()]
    notes = _notes_by_section(post)
    made = f"Made with posteriori {__version__}. The seed {post.settings.seed} repeats the fit."
    return document(
        title,
        tag("h1", title),
        tag("p", tag("code", text), class_="aside") if text else "",
        _verdict(post),
        *([tag("h2", "Questions"), bullets(answers)] if answers else []),
        tag("h2", "Estimates"),
        *_estimates(post, notes["estimates"]),
        tag("h2", "Plots"),
        *_pictures(post, ["intervals", "regression", "shrinkage", "predictive"]),
        tag("h2", "Priors"),
        *_pictures(post, ["prior"]),
        _listing([["Parameter", "Prior"], *priors], "priors", numbers=False) if priors else "",
        *(tag("p", each, class_="aside") for each in notes["priors"]),
        tag("h2", "Method"),
        bullets(notes["method"]),
        bullets(post.solution.steps, "ol"),
        *_pictures(
            post, [] if post.solution.independent else ["trace"] + ["pairs"] * (not post.ok)
        ),
        tag("p", made, class_="aside"),
    )


def write_page(path: str | os.PathLike[str], page: str) -> None:
    """Write the page. If that fails, an earlier file stays whole."""
    with storage.replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _verdict(post: Fit) -> Html:
    headline, detail = wording.verdict(post)
    return tag(
        "section",
        tag("p", tag("strong", headline), f" {detail}"),
        bullets(post.problems),
        *(tag("p", each) for each in dropped_rows(post)),
        class_=f"verdict {'passed' if post.ok else 'failed'}",
    )


def _notes_by_section(post: Fit) -> dict[str, list[str]]:
    """Each note stands where the reader needs it."""
    found: dict[str, list[str]] = {"estimates": [], "priors": [], "method": []}
    for note in (each for each in post.model.notes if each not in dropped_rows(post)):
        is_scale = note.endswith(" scale.") or note.startswith(_ABOUT_ESTIMATES)
        found["estimates" if is_scale else "priors" if " prior " in note else "method"].append(note)
    return found


def _estimates(post: Fit, notes: list[str]) -> Iterator[Html]:
    short = [
        name
        for name in post.model.recorded
        if np.prod(parameter(post, name).shape) <= _LONGEST_IN_FULL
    ]
    sentences = list(wording.findings(post, _MOST_SENTENCES))
    formula = formula_of(post.model)
    if sentences and formula is not None and len(formula.columns) > 2:
        yield tag("p", "With the other predictors held equal:")
    yield bullets(sentences)
    meaning = (
        "Estimates are medians. Given the model, each range holds the truth with 95% probability."
    )
    yield tag("p", " ".join([meaning, *notes]), class_="aside")
    if short:
        yield table(_cells(post, short))
    for name in (name for name in post.model.recorded if name not in short):
        yield _listing(
            _cells(post, [name]), f"values of {name}", int(np.prod(parameter(post, name).shape))
        )


def _cells(post: Fit, names: list[str]) -> list[list[str]]:
    """Medians, as in the sentences and the plots, to the digits that their ranges support."""
    sampled = not post.solution.independent
    rows = [_HEADINGS[: None if sampled else -2]]
    figures = statistics_of([parameter(post, name).head(_MOST_LISTED) for name in names], 0.95)
    ess = np.minimum(figures["ess_bulk"], figures["ess_tail"])
    columns = [*(figures[key] for key in ("median", "lower", "upper", "rhat")), ess]
    numbers = iter(np.transpose(columns).tolist())
    for labels in (parameter(post, name).scalar_names() for name in names):
        for label, (*ends, rhat, draws) in zip(labels[:_MOST_LISTED], numbers, strict=False):
            checks = ["", ""] if math.isnan(rhat) else [f"{rhat:.2f}", f"{draws:.0f}"]
            rows.append([printable(label), *wording.rounded(ends), *checks * sampled])
        if rest := labels[_MOST_LISTED:]:
            rows.append([f"... {len(rest):,} more"] + [""] * (len(rows[0]) - 1))
    return rows


def _listing(rows: list[list[str]], what: str, count: int = 0, numbers: bool = True) -> Html:
    """A table, folded away if it is long."""
    count = count or len(rows) - 1
    if count <= _LONGEST_IN_FULL or (not numbers and count <= _MOST_SENTENCES):
        return table(rows, numbers)
    return tag("details", tag("summary", f"Show the {count:,} {what}"), table(rows, numbers))


def _pictures(post: Fit, kinds: list[str]) -> Iterator[Html]:
    for kind in kinds:
        try:
            chart = chart_of(post, kind)
        except (DataError, ModelError):
            continue  # the model has no groups, predictors or rows for this one
        yield picture(chart, *_PLOTS[kind])
