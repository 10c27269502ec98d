"""`posteriori calibrate`: whether the predictions in a file mean what they say."""

from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from posteriori.cli import output
from posteriori.errors import DataError, ModelError, suggest

if TYPE_CHECKING:
    from posteriori.calibration import Coverage, Reliability
    from posteriori.data import Table

EXAMPLES = """\b
Examples:
  posteriori calibrate scores.csv --label animal --scores "p_*" --plot reliability.png
  posteriori calibrate scores.csv --label y --scores "logit*" --logits --json
  posteriori calibrate mail.csv --label kind --scores risk --positive spam
  posteriori calibrate forecasts.csv --label sales --mean forecast --sd error
"""
_SCORES = "A column of scores, or a pattern such as 'p_*'. Repeatable; by default all the others."
_MEASURES = {
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "brier": "Brier score",
    "ece": "ECE, equal width",
    "ece_by_chance": "  by chance alone",
    "ece_equal_mass": "ECE, equal mass",
    "ece_equal_mass_by_chance": "  by chance alone",
}


def calibrate(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A table of held-out predictions; - reads a pipe.")
    ],
    label: Annotated[str, typer.Option(metavar="COLUMN", help="What really happened.")] = "label",
    scores: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help=_SCORES)] = None,
    logits: Annotated[
        bool, typer.Option("--logits", help="The scores are logits, not probabilities.")
    ] = False,
    positive: Annotated[
        str | None, typer.Option(metavar="LABEL", help="The class that a single score is for.")
    ] = None,
    mean: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="A regression's predicted mean.")
    ] = None,
    sd: Annotated[str | None, typer.Option(metavar="COLUMN", help="Its predicted sd.")] = None,
    bins: Annotated[int, typer.Option(metavar="N", help="Bins for the ECE and the plot.")] = 15,
    plot: Annotated[
        str | None, typer.Option(metavar="PATH", help="Save a diagram as PNG, SVG or PDF.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, unrounded.")] = False,
) -> None:
    """Check a model's probabilities or intervals against what happened."""
    from posteriori.data import read_table

    if (mean is None) != (sd is None) or (mean is not None and (scores or logits or positive)):
        raise ModelError(
            "Give --scores for a classifier, or both --mean and --sd for a regression."
        )
    if plot is not None and not plot.lower().endswith((".png", ".svg", ".pdf")):
        raise ModelError(f"--plot is {plot!r}, but must end in .png, .svg or .pdf.")
    table, notes = read_table(file), list[str]()
    diagram: Coverage | Reliability
    if mean is not None and sd is not None:
        result, diagram = _regression(table, label, mean, sd, notes)
        text = _coverage_text(result)
    else:
        columns = _score_columns(table, label, scores)
        kept = _complete_rows(table, [label, *columns], notes)
        classes = _classes(table, label, columns, kept, positive, bool(scores), notes)
        values = _score_values(table, columns, kept, logits)
        result, diagram = _classification(values, classes, logits, bins, notes)
        text = _scores_text(result)
    notes = [*table.notes, *notes]
    if plot is not None:
        try:
            diagram.plot(label).savefig(plot, dpi=150)
        except OSError as error:
            raise DataError(f"Cannot save the plot to {plot!r}: {error.strerror}.") from error
    if as_json:
        output.show_json(result | {"notes": notes})
    else:
        output.show("\n".join([text, "", *notes]).rstrip())


def _complete_rows(table: "Table", names: list[str], notes: list[str]) -> np.ndarray:
    kept = ~np.any([table.missing(name) for name in names], axis=0) if table.rows else np.array([])
    if not kept.any():
        raise DataError(f"No row has a value in {names[0]!r} and in each of the predictions.")
    if not kept.all():
        notes.append(f"Left out {np.sum(~kept)} of {len(kept)} rows for missing values.")
    return kept


def _score_columns(table: "Table", label: str, patterns: list[str] | None) -> list[str]:
    table.select([label])
    # The table finds a column by other spellings too, so ask it which one the label is.
    others = [name for name in table.names if label not in table.select([name])]
    columns = []
    for pattern in patterns or ["*"]:
        matches = [name for name in others if fnmatchcase(name, pattern)]
        found = [pattern] if pattern in table else matches
        if not found:
            raise DataError(f"No column of scores matches {pattern!r}. {suggest(pattern, others)}")
        columns += found
    return list(dict.fromkeys(columns))


def _classes(
    table: "Table",
    label: str,
    columns: list[str],
    kept: np.ndarray,
    positive: str | None,
    chosen: bool,
    notes: list[str],
) -> np.ndarray:
    """For each kept row, the position of its label's column; for a single column, 0 or 1."""
    from posteriori.data import encode

    levels, codes = encode(table.labels(label)[kept])
    if len(columns) == 1:
        known = (encode(levels, [0, 1])[1] >= 0).all()
        is_positive = encode(levels, [1 if positive is None else positive])[1] == 0
        if not (known if positive is None else is_positive.any()):
            raise DataError(
                f"Say which value of {label!r} the score {columns[0]!r} is for, with --positive. "
                + suggest(positive or "", levels)
            )
        named = positive or (levels[is_positive].tolist() or [1])[0]
        notes.append(f"{columns[0]!r} is read as the score for {label} = {named}.")
        return is_positive[codes]
    if positive is not None:
        raise ModelError("--positive goes with a single column of --scores.")

    # Columns are named for their classes, perhaps after a common start such as p_ or logit.
    for cut in range(len(columns[0])):
        if not all(name.startswith(columns[0][:cut]) for name in columns):
            break
        positions = encode(levels, [name[cut:] for name in columns])[1]
        if (positions >= 0).all():
            unused = np.setdiff1d(np.arange(len(columns)), positions)
            if len(unused) and not chosen:
                raise DataError(
                    f"No value of {label!r} names the column {columns[unused[0]]!r}. Choose the "
                    "columns of scores with --scores, as in --scores 'p_*'."
                )
            return positions[codes]
    positions = encode(levels, np.arange(len(columns)))[1]
    if chosen and (positions >= 0).all():
        notes.append(f"The labels count the score columns from 0, which is {columns[0]!r}.")
        return positions[codes]
    raise DataError(
        f"The values of {label!r} do not name the score columns. Choose the columns with --scores, "
        "and name each for its class (cat, or p_cat) or number the labels from 0 in their order. "
        f"Labels: {', '.join(map(str, levels[:8]))}. Columns: {', '.join(columns[:8])}."
    )


def _score_values(table: "Table", columns: list[str], kept: np.ndarray, logits: bool) -> np.ndarray:
    """The kept rows' scores, checked first so that errors give the file's row numbers."""
    from posteriori.calibration.inputs import as_logits, as_probabilities, refuse_rows

    values = np.stack([table.numbers(name) for name in columns], axis=1)
    values[~kept] = 1 / len(columns)
    for name, column in zip(columns, values.T, strict=True) if not logits else ():
        need = "probabilities lie between 0 and 1. For logits, add --logits"
        refuse_rows((column < 0) | (column > 1 + 1e-6), column, name, need)
    (as_logits if logits else as_probabilities)(values)
    return values[kept]


def _classification(
    values: np.ndarray, classes: np.ndarray, logits: bool, bins: int, notes: list[str]
) -> "tuple[dict[str, Any], Reliability]":
    from posteriori import calibration

    single = values.shape[1] == 1

    def scaled(temperature: float) -> np.ndarray:
        probs = calibration.softmax(raw, temperature)
        return probs[:, 1] if single else probs

    def measured(probs: np.ndarray) -> dict[str, float]:
        width = calibration.reliability(probs, classes, bins, "width")
        mass = calibration.reliability(probs, classes, bins, "mass")
        rules = (calibration.accuracy, calibration.log_loss, calibration.brier)
        scores = [rule(probs, classes) for rule in rules]
        return dict(
            zip(_MEASURES, [*scores, width.ece, width.floor, mass.ece, mass.floor], strict=True)
        )

    with np.errstate(divide="ignore"):
        raw = values if logits else np.log(values) - (np.log1p(-values.clip(0, 1)) if single else 0)
    probs = scaled(1) if logits else values
    result: dict[str, Any] = {
        "rows": len(values),
        "temperature": None,
        "as_given": measured(probs),
        "scaled": None,
    }
    try:
        temperature = calibration.fit_temperature(raw, classes)
        result |= {"temperature": temperature, "scaled": measured(scaled(temperature))}
        notes.append("The temperature is fitted on these same rows. Divide the logits by it.")
    except DataError as error:
        notes.append(f"No temperature was fitted to the complete rows: {error}")
    return result, calibration.reliability(probs, classes, bins)


def _scores_text(result: dict[str, Any]) -> str:
    columns = {"as given": result["as_given"]}
    if result["scaled"]:
        columns[f"temperature {result['temperature']:.4g}"] = result["scaled"]
    lines = [f"{result['rows']:,} rows".ljust(18) + "".join(f"{name:>20}" for name in columns)]
    for key, name in _MEASURES.items():
        lines.append(f"{name:18}" + "".join(f"{scores[key]:20.4f}" for scores in columns.values()))
    return "\n".join(lines)


def _regression(
    table: "Table", label: str, mean: str, sd: str, notes: list[str]
) -> "tuple[dict[str, Any], Coverage]":
    from posteriori import calibration
    from posteriori.calibration.inputs import refuse_rows

    columns = [table.numbers(name) for name in (label, mean, sd)]
    kept = _complete_rows(table, [label, mean, sd], notes)
    for name, column in zip((label, mean, sd), columns, strict=True):
        refuse_rows(kept & np.isinf(column), column, name, "must be finite")
    refuse_rows(kept & (columns[2] <= 0), columns[2], sd, "an sd must be positive")
    found = calibration.coverage(calibration.pit(*(column[kept] for column in columns)))
    rows = zip(found.levels, found.observed, found.low, found.high, strict=True)
    coverage = [dict(zip(("level", "observed", "low", "high"), row, strict=True)) for row in rows]
    notes.append("Each prediction is read as a normal distribution.")
    return {"rows": len(found.pit), "coverage": coverage}, found


def _coverage_text(result: dict[str, Any]) -> str:
    lines = [f"{result['rows']:,} rows", "central interval   outcomes inside   with 95% confidence"]
    for row in result["coverage"]:
        bounds = f"{row['low']:.1%} to {row['high']:.1%}"
        lines.append(f"{row['level']:16.0%}{row['observed']:18.1%}{bounds:>22}")
    return "\n".join(lines)
