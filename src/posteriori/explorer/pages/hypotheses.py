"""Bayes' rule over a few hypotheses."""

import math
from collections.abc import Callable, Mapping

from posteriori.conjugate import Hypotheses
from posteriori.errors import DataError
from posteriori.explorer.controls import Button, State, Text, setter
from posteriori.explorer.page import Bars, Figure, Notice, Page, View
from posteriori.explorer.points import number_in

_MOST_HYPOTHESES = 8
# Priors that sum to 1 this closely were meant to.
_SUM_TOLERANCE = 1e-5
# Decimals of a percentage, beyond which it is no longer read
_MOST_DECIMALS = 6
_COINS = "fair, 0.6, 0.125\nbent, 0.3, 0.512\ntwo-headed, 0.1, 1"
_TEST = "ill, 0.1%, 99%\nwell, 99.9%, 1%"


def _chance_in(word: str, where: str) -> float:
    """A typed number, percentage or fraction."""
    if word.endswith("%"):
        chance = number_in(word[:-1], where) / 100
    elif "/" in word:
        top, bottom = (number_in(part, where) for part in word.split("/", 1))
        chance = top / bottom if bottom else math.inf
    else:
        chance = number_in(word, where)
    if not 0 <= chance < math.inf:
        raise DataError(f"{where}: {word[:40]!r} is no chance. Write one as 0.25, 25% or 1/4.")
    return float(f"{chance:.15g}")  # so that the script has 0.999 for 99.9%


def _read(text: str) -> tuple[dict[str, float], dict[str, float]]:
    priors: dict[str, float] = {}
    likelihoods: dict[str, float] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        where = f"Line {number}"
        name, *cells = (cell.strip() for cell in line.split(","))
        if len(cells) != 2 or not name:
            raise DataError(f"{where} needs a name, a prior and a likelihood: fair, 0.5, 0.1")
        if name in priors:
            raise DataError(f"{where} repeats the name {name[:40]!r}. Choose another.")
        priors[name], likelihoods[name] = (_chance_in(cell, where) for cell in cells)
        if likelihoods[name] > 1:
            raise DataError(
                f"{where}: the likelihood {cells[1][:40]} is above 1, but it is the chance of the "
                "data. Write 95% or 0.95 for 95 in 100."
            )
    if not 1 <= len(priors) <= _MOST_HYPOTHESES:
        raise DataError(f"List from 1 to {_MOST_HYPOTHESES} hypotheses, one on each line.")
    return priors, likelihoods


def _percentage(chance: float) -> str:
    """With enough decimals to tell it from 0% and 100%."""
    nearest = 100 * min(chance, 1 - chance)
    decimals = max(1, 1 - math.floor(math.log10(nearest))) if nearest > 0 else 1
    if decimals <= _MOST_DECIMALS:
        return f"{chance:.{decimals}%}"
    return f"{100 * chance:.1e}%" if chance < 0.5 else "over 99.9999%"


def _bars(
    title: str, role: str, values: Mapping[str, float], full: float, write: Callable[[float], str]
) -> Bars:
    return Bars(title, role, [(name, write(x), x / full) for name, x in values.items()])


def _show(state: State) -> View:
    priors, likelihoods = _read(state.hypotheses)
    after = Hypotheses(priors).update(likelihoods)
    total = sum(priors.values())
    rescaled = f"The priors sum to {total:.6g}, not 1, so each was divided by that sum."
    # The products are often tiny, so their bars fill the chart.
    largest = max(after.joint.values()) or 1
    return View(
        [
            Figure("Evidence", after.evidence, "after.evidence", ".4g", "likelihood"),
            *(Figure(f"P({k} | data)", after[k], f"after[{k!r}]", _percentage) for k in priors),
        ],
        f"""
        import posteriori as po

        before = po.Hypotheses({priors!r})
        after = before.update({likelihoods!r})
        """,
        note="The products sum to the evidence, and dividing by it gives the posterior. Their bars "
        "are drawn relative to the largest.",
        notices=[Notice("warning", rescaled)] if abs(total - 1) > _SUM_TOLERANCE else [],
        bars=[
            _bars("Prior", "prior", after.prior, 1, _percentage),
            _bars("Prior × likelihood", "likelihood", after.joint, largest, "{:.3g}".format),
            _bars("Posterior", "posterior", after, 1, _percentage),
        ],
    )


PAGE = Page(
    "hypotheses",
    "Discrete Bayes",
    "A coin has landed heads three times. Each hypothesis has a prior, and a likelihood: the "
    "chance of those data if it were true. Edit either, as in 0.25, 25% or 1/4, or add a line. "
    "Then try the medical test, which is right 99% of the time, and see why a positive result is "
    "still usually a false alarm.",
    [
        Text("hypotheses", "Name, prior, likelihood", _COINS, rows=5),
        Button("Three coins", setter(hypotheses=_COINS)),
        Button("Medical test", setter(hypotheses=_TEST)),
    ],
    [],
    _show,
    summary="Bayes' rule on a few hypotheses, and why a positive test is often a false alarm.",
)
