"""A formula fitted to an uploaded table, with its report."""

import os
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import posteriori as po
from posteriori.data import Table, read_table
from posteriori.errors import DataError, ModelError, UnreliableError
from posteriori.explorer.controls import Button, Choice, File, State, Text, Upload
from posteriori.explorer.page import Figure, Page, View
from posteriori.formula import read_named_priors, write_prior
from posteriori.formula.outcomes.families import FAMILIES

_MOST_LISTED, _MOST_FIGURES = 40, 6
_ONE_FIT = threading.Lock()  # Matplotlib's settings are shared by all threads


class _Result(NamedTuple):
    file: File
    settings: tuple[str, str, str]
    estimates: Mapping[str, tuple[float, float]]
    view: View


@contextmanager
def _opened(file: File) -> Iterator[Table]:
    """The table. Its copy on disk lasts no longer than its use, and messages name the original."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, file.name)
        try:
            path.write_bytes(file.content)
        except (OSError, ValueError):
            raise DataError(f"Cannot use the name {file.name[:60]!r}. Rename the file.") from None
        try:
            yield read_table(path)
        except DataError as error:
            raise DataError(str(error).replace(folder + os.sep, "")) from None


def _example(state: State) -> None:
    rng = np.random.default_rng(1)
    water, soil = rng.uniform(1, 9, 24), np.tile(["clay", "loam", "sand"], 8)
    height = 20 + 1.8 * water + 3 * (soil == "loam") + rng.normal(0, 3, 24)
    rows = (f"{h:.1f},{w:.1f},{s}\n" for h, w, s in zip(height, water, soil, strict=True))
    state.file = File("simulated-plants.csv", ("height,water,soil\n" + "".join(rows)).encode())
    state.formula, state.family, state.priors = "height ~ water + soil", "gaussian", ""


def _fit(state: State) -> None:
    if state.file is None:
        raise DataError("Choose a file first, or use the example.")
    if not state.formula.strip():
        raise ModelError("Type a formula, such as height ~ water + (1 | bench).")
    priors = read_named_priors(line for line in state.priors.splitlines() if line.strip())
    with _ONE_FIT, _opened(state.file) as table:
        options: dict[str, Any] = {"family": state.family, "priors": priors}
        try:
            post = po.fit(state.formula, table, seed=1, progress=False, **options)
        except UnreliableError as error:
            if (post := error.posterior) is None:
                raise
        report = post.report()
    names = [name for name in post if not post[name].shape][:_MOST_LISTED]
    estimates = {name: (post[name].mean, post[name].sd) for name in names}
    settings, last = (state.formula, state.family, state.priors), state.result
    comparable = last and last.file == state.file and last.settings[:2] == settings[:2]
    stated = ", ".join(f"{name!r}: read_prior({write_prior(x)!r})" for name, x in priors.items())
    view = View(
        [Figure(k, post[k].mean, f"post[{k!r}].mean", ".4g") for k in names[:_MOST_FIGURES]],
        f"""
        import posteriori as po
        from posteriori.formula import read_prior

        formula = {state.formula!r}
        priors = {{{stated}}}
        post = po.fit(formula, {state.file.name!r}, family={state.family!r}, priors=priors, seed=1)
        post.report("report.html")
        """,
        note="\n".join(
            [f"Posterior means from {post.rows:,} rows. The fit passed its checks.", *post.remarks]
            if post.ok
            else ["The fit failed its checks, so do not rely on it.", *post.problems]
        ),
        table=_table(post, estimates, last.estimates if comparable else {}),
        report=report,
    )
    state.result = _Result(state.file, settings, estimates, view)


def _table(post: Any, now: dict[str, Any], before: dict[str, Any]) -> list[list[str]]:
    rows = [["Parameter", "Prior", "Mean", "Sd"] + ["Mean before", "Moved by"] * bool(before)]
    for name, (mean, sd) in now.items():
        prior = post.priors.get(name)
        rows.append([name, "" if prior is None else repr(prior), f"{mean:.4g}", f"{sd:.3g}"])
        if name in before and before[name][1] > 0:
            old_mean, old_sd = before[name]
            rows[-1] += [f"{old_mean:.4g}", f"{(mean - old_mean) / old_sd:+z.1f} sd"]
    return rows


def _columns(state: State) -> str:
    if state.listed is None or state.listed[0] is not state.file:
        with _opened(state.file) as table:
            names = list(table.names)
        more = f" and {len(names) - _MOST_LISTED:,} more" * (len(names) > _MOST_LISTED)
        listing = f"{state.file.name} has the columns {', '.join(names[:_MOST_LISTED])}{more}."
        state.listed = state.file, listing
    return state.listed[1]


def _show(state: State) -> View:
    if state.file is None:
        return View(note="Choose a CSV, TSV, Excel, Parquet or JSON Lines file, or the example.")
    columns, result = _columns(state), state.result
    if result is None or result.file != state.file:
        return View(note=f"{columns}\nType a formula, and press Fit.")
    fresh = result.settings == (state.formula, state.family, state.priors)
    verdict = result.view.note + ("" if fresh else " Press Fit to apply your changes.")
    return replace(result.view, note=f"{columns}\n{verdict}")


PAGE = Page(
    "your-data",
    "Your data",
    "Choose a table, say what depends on what, and press Fit for a checked report. The file stays "
    "on this computer. Then state a prior, such as water = Normal(0, 0.2) in the example, and fit "
    "again: the table shows how far each estimate moved.",
    [
        Upload("file", "Table", None),
        Text("formula", "Formula", "", example="y ~ x + (1 | group)"),
        Choice("family", "Family of the outcome", "gaussian", list(FAMILIES)),
        Text("priors", "Priors, one on each line", "", rows=3, example="x = Normal(0, 1)"),
        Button("Fit", _fit, main=True),
        Button("Example", _example),
    ],
    [],
    _show,
    memory={"result": None, "listed": None},
)
