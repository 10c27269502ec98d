"""What an answer is: its `Scale`, and whom it is `About`. Their text is for display alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeAlias

from posteriori.errors import ModelError

Contrast: TypeAlias = Literal["difference", "ratio", "slope"]
Mark: TypeAlias = Literal["blank", "prior", "unchecked"]
Measure: TypeAlias = Literal[
    "mean",
    "probability",
    "share",
    "class probability",
    "position",
    "survival",
    "restricted mean",
    "quantile",
    "explained variance",
    "group variance",
    "latent group variance",
]

_MEASURES: dict[Measure, str] = {
    "mean": "mean {outcome}",
    "probability": "probability of {event}",
    "share": "share of the trials that count as {outcome}",
    "class probability": "probability of each category of {outcome}",
    "position": "mean category of {outcome}, counted from 0 for {level!r}",
    "survival": "probability that {outcome} exceeds each time",
    "restricted mean": "mean {outcome} up to {level:g}",
    "quantile": "average {level:g} quantile of {outcome}",
    "explained variance": "share of the variance of {outcome} that the model explains",
    "group variance": "share of the unexplained variance of {outcome} that lies between groups",
    "latent group variance": (
        "share of the unexplained variance of {outcome}, on its latent scale, that lies between "
        "groups"
    ),
}
_MARKS: dict[Mark, str] = {
    "blank": "nan marks what the data do not determine, such as a cell without rows.",
    "prior": "The data do not determine all of this: some of it rests on your priors alone.",
    "unchecked": "The design has empty cells or tied terms, so a prior may decide some of this.",
}
_GROUPS = {
    "average": "the population of {}",
    "known": "the rows' own {}",
    "typical": "a typical {}",
    "new": "new labels of {}",
}


class Logarithm(NamedTuple):
    """An outcome that is the logarithm `of` an expression."""

    of: str
    base: float


@dataclass(frozen=True)
class Scale:
    """The `measure` of an `outcome`, and the `contrasts` that were then taken of it, in turn.

    A binary outcome has an `event`. `level` is the lowest category of an ordinal one, the
    horizon of a restricted mean, or that of a quantile. A slope is `per` unit of a column. An
    outcome such as `scale(y)` has no ratios, since they would not be ratios of y.
    """

    measure: Measure
    outcome: str
    event: str | None = None
    level: str | float | None = None
    logarithm: Logarithm | None = None
    has_ratios: bool = True
    contrasts: tuple[Contrast, ...] = ()
    per: str | None = None

    @property
    def log_base(self) -> float | None:
        """The base, while the values are logarithms. A ratio is then a power of a difference."""
        is_logged = self.logarithm and set(self.contrasts) <= {"difference"}
        return self.logarithm.base if self.logarithm and is_logged else None

    def after(self, contrast: Contrast, per: str | None = None) -> "Scale":
        """The scale of contrasts among values of this scale."""
        if contrast == "ratio" and not self.has_ratios and not self.contrasts:
            raise ModelError(
                f"A ratio of the {self} would depend on how the outcome is coded. Take a "
                "difference, or fit the outcome itself or its log."
            )
        return replace(self, contrasts=(*self.contrasts, contrast), per=per or self.per)

    def __str__(self) -> str:
        text = _MEASURES[self.measure].format(
            outcome=self.outcome, event=self.event, level=self.level
        )
        contrasts = self.contrasts
        if self.logarithm and "ratio" in contrasts and "slope" not in contrasts:
            of = f"{self.level:g} quantile of " if self.measure == "quantile" else ""
            return "ratio of the " * len(contrasts) + f"geometric mean {of}{self.logarithm.of}"
        for contrast in contrasts:
            if contrast == "slope":
                text = f"change per unit of {self.per} in the {text}"
            else:
                text = f"{'ratio of' if contrast == 'ratio' else 'difference in'} the {text}"
        return text


@dataclass(frozen=True)
class About:
    """The rows that an answer is averaged over, and the kind of `groups` of each grouping.

    `column` is the one that was set in every row, or moved a little if the answer `is_slope`.
    `by` has those that form subgroups. If a row `carries_over` to later ones, the column was
    changed in the whole series.
    `undetermined` is "blank" if some values are NaN because no data bear on them, "prior" if
    some rest on the user's own priors alone, and "unchecked" if the rows to tell are not at hand.
    """

    rows: int
    source: Literal["fitted", "given", "balanced"]
    weights: tuple[str, ...] = ()
    groups: Mapping[str, str] = field(default_factory=dict)
    column: str | None = None
    by: tuple[str, ...] = ()
    undetermined: Mark | None = None
    is_slope: bool = False
    carries_over: bool = False

    def __str__(self) -> str:
        text = f"over {self.rows:,} {self.source} row{'' if self.rows == 1 else 's'}"
        if self.source == "balanced":
            text = "over the levels of other factors equally, with other numbers at their means"
        if self.weights:
            text += f", each counted by {' and '.join(self.weights)}"
        if self.by:
            text += f", within each {' and '.join(self.by)}"
        if self.column is not None and not self.is_slope:
            text += f", with {self.column} set to each value"
        if self.column is not None and self.carries_over:
            text += f", with {self.column} changed" if self.is_slope else ""
            text += " in the whole series, carry-over included"
        return f"{text}, for {self.whom}" if self.whom else text

    @property
    def whom(self) -> str:
        """Such as "the population of school"; nothing for a model without groups."""
        phrases = []
        for kind, words in _GROUPS.items():
            if names := [name for name, own in self.groups.items() if own == kind]:
                phrases.append(words.format(" and ".join(names)))
        return ", and ".join(phrases)


def caption(scale: Scale | None, about: About | None) -> list[str]:
    """The lines that say what a table of estimates is."""
    lines = [] if scale is None else [f"The {scale},"]
    if about is None:
        return [line.removesuffix(",") + "." for line in lines]
    lines.append(f"{about}.")
    return [*lines, _MARKS[about.undetermined]] if about.undetermined else lines
