"""What the report says, and in which order."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from posteriori import storage
from posteriori.blas import one_blas_thread
from posteriori.errors import DataError, ModelError, printable
from posteriori.inference.checks.priors.conflicts import remarks_on
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.model import Observation
from posteriori.notes import Topic, notes_about
from posteriori.plots.page import Html, bullets, document, folded, picture, table, tag
from posteriori.posterior.criticism.outcomes import censoring, is_seen_in_part
from posteriori.posterior.marginals.moments import why_missing
from posteriori.posterior.marginals.quantity import statistics_of
from posteriori.posterior.prediction.one_outcome import each_outcome
from posteriori.posterior.prediction.parameters import parameter
from posteriori.posterior.report import wording
from posteriori.posterior.report.overview import data_warnings, description
from posteriori.posterior.report.plotting import chart_of
from posteriori.version import __version__

# Rows of an array beyond which its table is folded away
_LONGEST_IN_FULL = 8
# Rows that are listed of one array, which keeps the page small
_MOST_LISTED = 2000
# Findings in words, and priors in an open table: about a screen of each
_MOST_SENTENCES = 20
_HEADINGS = ["", "Estimate", "95% from", "95% to", "R-hat", "Effective draws"]
_OF_ALL_OUTCOMES = ["intervals", "shrinkage", "predictive"]
_PLOTS = {
    "intervals": (
        "The estimates and their uncertainty",
        "Each has its own scale. A dotted line marks zero.",
    ),
    "forest": (
        "The effects as ratios",
        "Each is per unit of a number, or against a reference level. At 1 there is no effect.",
    ),
    "survival": (
        "How long until the event?",
        "Smooth curves are the model's, and steps the data's. Where they part, it fits badly.",
    ),
    "regression": (
        "What the model expects",
        "One predictor varies, and the outcome is averaged over the others as in the data.",
    ),
    "surface": (
        "What the model expects over two predictors",
        "The outcome is averaged over the others. Places far from every row are left blank.",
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
        "The traces of independent chains should overlap, and their histograms should be level.",
    ),
    "pairs": (
        "How the estimates depend on each other",
        "A narrow slanted cloud means that the data settle a combination better than either part.",
    ),
}


def report(
    fit: Fit,
    path: str | os.PathLike[str] | None = None,
    *,
    title: str | None = None,
    questions: Sequence[str] = (),
) -> str:
    """One HTML page that opens offline: the verdict, estimates, plots, priors and method.

    It is written to `path`, if one is given, and returned. `questions` are answered as by `prob`.
    """
    page = _page_of(fit, title, [questions] if isinstance(questions, str) else questions)
    if path is not None:
        _write_page(path, page)
    return page


@one_blas_thread()
@np.errstate(all="ignore")  # the draws of a failed fit may be infinite
def _page_of(fit: Fit, title: str | None, questions: Sequence[str]) -> str:
    """The report as HTML."""
    title = title or wording.title_of(fit)
    formula = formula_of(fit.model)
    text = formula.text if formula else None
    answers = [wording.answer(asked, wording.probability_of(fit, asked)) for asked in questions]
    priors = [[name, repr(prior)] for name, prior in fit.model.priors.items()]
    notes = fit.model.notes
    made = f"Made with posteriori {__version__}. The seed {fit.settings.seed} repeats the fit."
    return document(
        title,
        tag("h1", title),
        _verdict(fit),
        tag("p", tag("code", text), class_="aside") if text else "",
        *(tag("p", line, class_="aside") for line in description(fit)),
        *([tag("h2", "Questions"), bullets(answers)] if answers else []),
        tag("h2", "Estimates"),
        *_estimates(fit, notes_about(notes, Topic.ESTIMATES)),
        tag("h2", "Plots"),
        *_pictures_of_results(fit),
        tag("h2", "Priors"),
        *_pictures(fit, ["prior"]),
        _listing([["Parameter", "Prior"], *priors], "priors", numbers=False) if priors else "",
        *(tag("p", note, class_="aside") for note in notes_about(notes, Topic.PRIORS)),
        tag("h2", "Method"),
        bullets(notes_about(notes, Topic.METHOD)),
        bullets(fit.solution.steps, "ol"),
        *_pictures(fit, _diagnostic_plots(fit)),
        tag("p", made, class_="aside"),
    )


def _write_page(path: str | os.PathLike[str], page: str) -> None:
    """Write the page. If that fails, an earlier file stays whole."""
    with storage.replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _pictures_of_results(fit: Fit) -> Iterator[Html]:
    """Of several outcomes, each has the plots that are about an outcome, after those of all."""
    fits = each_outcome(fit)
    if len(fits) == 1:
        for kind in _plots_of_results(fits[0]):
            yield from _pictures(fit if kind in _OF_ALL_OUTCOMES else fits[0], [kind])
        return
    yield from _pictures(fit, _OF_ALL_OUTCOMES)
    for own in fits:
        kinds = [kind for kind in _plots_of_results(own) if kind not in _OF_ALL_OUTCOMES]
        yield from _pictures(own, kinds)


def _plots_of_results(fit: Fit) -> list[str]:
    """Coefficients share an axis only as ratios, which have no unit."""
    formula, observations = formula_of(fit.model), fit.model.observations
    has_ratios = formula is not None and wording.scale_of_coefficients(fit, formula)[1] is not None
    has_lifetimes = len(observations) == 1 and _are_censored_times(observations[0])
    first = ["forest"] * has_ratios + ["survival"] * has_lifetimes
    surface = ["surface"] * bool(formula and formula.outline.surfaces)
    return [*first, "intervals", *surface, "regression", "shrinkage", "predictive"]


def _are_censored_times(observation: Observation) -> bool:
    sides = censoring(observation)
    is_only_on_the_left = sides.min() < 0 and sides.max() < 1
    if not is_seen_in_part(observation) or is_only_on_the_left:
        return False
    return not np.any(observation.distribution.support.contains(-1.0))


def _diagnostic_plots(fit: Fit) -> list[str]:
    if fit.solution.independent:
        return []
    return ["trace"] if fit.ok else ["trace", "pairs"]


def _verdict(fit: Fit) -> Html:
    headline, detail = wording.verdict(fit)
    kind = "failed" if not fit.ok else "warning" if data_warnings(fit) else "passed"
    return tag(
        "section",
        tag("p", tag("strong", headline), f" {detail}"),
        bullets(fit.problems),
        *(tag("p", note) for note in [*remarks_on(fit), *data_warnings(fit)]),
        class_=f"verdict {kind}",
    )


def _estimates(fit: Fit, notes: list[str]) -> Iterator[Html]:
    short = [
        name
        for name in fit.model.recorded
        if np.prod(parameter(fit, name).shape) <= _LONGEST_IN_FULL
    ]
    # A sentence would claim what a failed fit cannot show.
    sentences = list(wording.findings(fit, _MOST_SENTENCES)) if fit.ok else []
    formula = formula_of(fit.model)
    if sentences and formula is not None and len(formula.columns) > 2:
        yield tag("p", "With the other predictors held equal:")
    yield bullets(sentences)
    meaning = (
        "Estimates are medians. Given the model, each range holds the truth with 95% probability."
    )
    yield tag("p", " ".join([meaning, *notes]), class_="aside")
    if short:
        yield table(_cells(fit, short))
    for name in (name for name in fit.model.recorded if name not in short):
        yield _listing(
            _cells(fit, [name]), f"values of {name}", int(np.prod(parameter(fit, name).shape))
        )


def _cells(fit: Fit, names: list[str]) -> list[list[str]]:
    """Medians, as in the sentences and the plots, to the digits that their ranges support."""
    has_chains = not fit.solution.independent
    rows = [_HEADINGS if has_chains else _HEADINGS[:-2]]
    statistics = statistics_of([parameter(fit, name).head(_MOST_LISTED) for name in names], 0.95)
    ess = np.minimum(statistics["ess_bulk"], statistics["ess_tail"])
    columns = [*(statistics[key] for key in ("median", "lower", "upper", "rhat")), ess]
    numbers = iter(np.transpose(columns).tolist())
    notes = why_missing(statistics)
    rows[0] = [*rows[0], "Note"] if notes else rows[0]
    next_notes = iter(notes)
    for labels in (parameter(fit, name).scalar_names() for name in names):
        for label, (*ends, rhat, draws) in zip(labels[:_MOST_LISTED], numbers, strict=False):
            checks = ["", ""] if math.isnan(rhat) else [f"{rhat:.2f}", f"{draws:.0f}"]
            rows.append([printable(label), *wording.rounded(ends), *(checks if has_chains else [])])
            rows[-1] += islice(next_notes, 1)
        if rest := labels[_MOST_LISTED:]:
            rows.append([f"... {len(rest):,} more"] + [""] * (len(rows[0]) - 1))
    return rows


def _listing(rows: list[list[str]], what: str, count: int = 0, numbers: bool = True) -> Html:
    """A table, folded away if it is long."""
    count = count or len(rows) - 1
    if count <= _LONGEST_IN_FULL or (not numbers and count <= _MOST_SENTENCES):
        return table(rows, numbers)
    return folded(f"Show the {count:,} {what}", table(rows, numbers))


def _pictures(fit: Fit, kinds: list[str]) -> Iterator[Html]:
    for kind in kinds:
        try:
            chart = chart_of(fit, kind)
        except (DataError, ModelError):
            continue  # the model has no groups, predictors or rows for this one
        yield picture(chart, *_PLOTS[kind])
