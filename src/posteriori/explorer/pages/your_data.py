"""A formula fitted to an uploaded table, with its report.

The state has the keys of three jobs: the one `running`, the `fit` on show, and the fit `before` the
priors last changed. `refusal` is why the last press of Fit gave no result; it stays in sight while
the form is corrected.
"""

from dataclasses import replace

from posteriori.errors import listed
from posteriori.explorer.analysis.contents import EXAMPLE, Contents, bytes_of, contents_of
from posteriori.explorer.analysis.display import view_of
from posteriori.explorer.analysis.jobs import JOBS, Job
from posteriori.explorer.analysis.question import Question
from posteriori.explorer.controls import Button, Choice, Pick, State, Text, Upload
from posteriori.explorer.page import Notice, Page, View
from posteriori.formula.outcomes.families import FAMILIES

_POLL_SECONDS = 0.15
# Columns that are named in a sentence
_MOST_LISTED = 40
_COLUMN_PICKS = ("weights", "sampling_weights", "censored", "means")
_EXAMPLE_FORMULA = "height ~ water + soil"
_CHOOSE = "Choose a CSV, TSV, Excel, Parquet, Stata, SPSS or JSON Lines file, or the example."
_CHANGED = "The results below are those of the last fit. Press Fit to apply your changes."
_FORGOTTEN = "The explorer no longer has the last fit. Press Fit to repeat it."


def _question(state: State) -> Question:
    lines = (line.strip().replace("’", "'") for line in state.priors.splitlines())
    return Question(
        state.file,
        state.sheet,
        state.formula.strip(),
        state.family,
        state.link,
        state.weights,
        state.sampling_weights,
        state.censored,
        tuple(filter(None, lines)),
        state.means,
    )


def _fit(state: State) -> None:
    content = state.file and bytes_of(state.file)
    running = JOBS.get(state.running)
    if running and running.question == _question(state):
        return
    _stop(state)
    state.running, state.refusal, state.refused_file = "", "", _file_key(state)
    if content is None:
        state.refusal = "Choose a file first, or use the example."
    elif not state.formula.strip():
        state.refusal = "Type a formula, such as height ~ water + (1 | bench)."
    else:
        state.running = JOBS.add(Job(_question(state), content))


def _stop(state: State) -> None:
    if job := JOBS.get(state.running):
        job.stop()


def _example(state: State) -> None:
    _stop(state)
    vars(state).update(vars(PAGE.first_state()), file=EXAMPLE, formula=_EXAMPLE_FORMULA)


def _file_key(state: State) -> str:
    return state.file.key if state.file else ""


def _collect(state: State) -> str:
    """Take in the running job if it has ended, or else return its progress."""
    job, last = JOBS.get(state.running), JOBS.get(state.fit)
    if job and job.question.file != state.file:
        job.stop()
    if job and (progress := job.progress):
        return progress
    if job and job.result:
        if last is None or not job.question.differs_only_in_priors_from(last.question):
            state.before = ""
        elif job.question.priors != last.question.priors:
            state.before = state.fit
        state.fit = state.running
    elif job:
        state.refusal = job.problem
    elif state.running:
        state.refusal = "The explorer was restarted during the fit. Press Fit again."
        state.refused_file = _file_key(state)
    state.running = ""
    return ""


def _results(state: State) -> View:
    job, before = JOBS.get(state.fit), JOBS.get(state.before)
    if job is None or job.result is None:
        hint = _FORGOTTEN if state.fit else "Type a formula, and press Fit."
        return View(notices=[Notice("plain", hint)])
    if job.question.file != state.file:
        return View(notices=[Notice("plain", "Check the formula, and press Fit.")])
    view = view_of(state.fit, job.question, job.result, before.result if before else None)
    if job.question == _question(state):
        return view
    return replace(view, notices=[Notice("warning", _CHANGED), *view.notices])


def _with_contents(state: State, contents: Contents) -> View:
    options = {"sheet": contents.sheets, **dict.fromkeys(_COLUMN_PICKS, contents.columns)}
    for name, offered in options.items():
        if getattr(state, name) not in offered:  # it was picked for another table
            setattr(state, name, "")
    if contents.problem:
        return View(problem=contents.problem, options=options)
    columns = listed(contents.columns or ["none"], _MOST_LISTED)
    about = f"{state.file.name} has {contents.rows:,} rows, and the columns {columns}."
    view = _results(state)
    notices = [Notice("plain", " ".join([about, *contents.notes])), *view.notices]
    return replace(view, notices=notices, options=options)


def _of_the_file(state: State) -> View:
    if state.file is None:
        return View(notices=[Notice("plain", _CHOOSE)])
    if not state.file.key:
        return View(
            problem=f"'{state.file.name}' is unreadable or larger than {Upload.megabytes} MB. "
            "Choose another file. The command `posteriori fit` takes files of any size."
        )
    if bytes_of(state.file) is None:
        problem = f"The explorer no longer has '{state.file.name}'. Choose it again."
        return View(problem=problem, needs_file=True)
    return _with_contents(state, contents_of(state.file, state.sheet))


def _confirmations(state: State) -> dict[str, str]:
    has_own_file = state.file not in (None, EXAMPLE)
    has_own_text = state.formula.strip() not in ("", _EXAMPLE_FORMULA) or state.priors.strip()
    if not (has_own_file or has_own_text):
        return {}
    return {
        "Example": "Replace your file, formula and priors with the example?",
        "Reset": "Clear your file, formula and priors?",
    }


def _show(state: State) -> View:
    links = FAMILIES[state.family].links[1:]
    if state.link not in links:
        state.link = ""
    progress, view = _collect(state), _of_the_file(state)
    if state.refused_file != _file_key(state):
        state.refusal = ""
    return replace(
        view,
        problem=view.problem or state.refusal,
        progress=progress,
        later=(_POLL_SECONDS, lambda state: None) if progress else None,
        options={**view.options, "link": links},
        disabled=[] if progress else ["Stop"],
        confirmations=_confirmations(state),
    )


PAGE = Page(
    "your-data",
    "Your data",
    "Choose a table, say what depends on what, and press Fit for a checked report. The file stays "
    "on this computer. Then state a prior, such as water = Normal(0, 0.2) in the example, and fit "
    "again: the table shows how far each estimate moved.",
    [
        Upload("file", "Table", None),
        Pick("sheet", "Sheet", "", example="the first table"),
        Text("formula", "Formula", "", example="y ~ x + (1 | group)"),
        Choice("family", "Family of the outcome", "gaussian", list(FAMILIES)),
        Pick("link", "Link", "", example="the usual"),
        Pick("weights", "Weights", "", example="none"),
        Pick("sampling_weights", "Survey weights", "", example="none"),
        Pick("censored", "Censored", "", example="none"),
        Pick("means", "Means by", "", example="none"),
        Text("priors", "Priors, one on each line", "", rows=2, example="x = Normal(0, 1)"),
        Button("Fit", _fit, main=True),
        Button("Stop", _stop),
        Button("Example", _example),
    ],
    [],
    _show,
    memory=dict.fromkeys(("running", "fit", "before", "refusal", "refused_file"), ""),
    before_reset=_stop,
    summary="Fit a formula to a table of your own, try other priors, and take the report away.",
    terms={
        "Weights": "A column that says how often each row counts. Survey weights are "
        "scaled to the effective number of rows instead.",
        "Censored": "A column that flags rows whose true outcome is at least the recorded one.",
        "Means by": "Adds the expected outcome at each value of a column, and the contrasts.",
        "At the predictors' means": "The default prior of an intercept is about a row with every "
        "predictor at its mean. Without these words, a prior is about the row where all are 0.",
    },
)
