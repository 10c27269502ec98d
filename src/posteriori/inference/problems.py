"""What the checks can find wrong with a run. The kind of a problem selects its repair."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, TypeVar

from posteriori.inference.widening import Widening

if TYPE_CHECKING:
    from posteriori.arrays import FloatArray
    from posteriori.graph import Node
    from posteriori.inference.density.unconstrained import SinhTransform
    from posteriori.methods.modes.laplace import Mode


class Kind(Enum):
    """The kinds of problem."""

    IMPROPER = auto()  # no method can mend this, so it ends the checks and the repairs
    UNDEFINED = auto()  # the log density is NaN beside the draws
    NOT_CONVERGED = auto()  # by R-hat or the effective number of draws
    NARROW_PASS = auto()  # converged, but by too little for a posterior with heavy tails
    DIVERGENCES = auto()
    HEAVY_TAILS = auto()
    LABEL_SWITCHING = auto()
    SEVERAL_MODES = auto()  # the draws miss some, or do not weigh them
    UNCERTAIN_WEIGHTS = auto()  # of modes that were sampled one by one
    GRID_UNRESOLVED = auto()
    TOO_MANY_PEAKS = auto()  # for the grid
    POOR_APPROXIMATION = auto()  # by a Gaussian, or by SMC's particles
    TOO_FEW_NODES = auto()  # in the quadrature over group effects
    MODES_IN_GROUPS = auto()  # which that quadrature misses
    COSTLY_QUADRATURE = auto()  # chains on the effects would take less time
    POOR_PROPOSALS = auto()  # independent ones do not cover the posterior
    LIMITING_BASIS = auto()  # of a spline or a Gaussian process
    SOLVER_ERROR = auto()  # of a differential equation
    MISJUDGED_SCALE = auto()  # of the loss of a quantile regression
    MISJUDGED_DEFAULTS = auto()  # a default prior pulls an estimate that the data settle
    MISAPPLIED_WEIGHTS = auto()  # sampling weights cannot act beside these group effects
    LOADED = auto()  # a saved file holds only the message


@dataclass(frozen=True, eq=False)
class Problem:
    """The `message` names the parameter, the likely cause and a remedy."""

    kind: Kind
    message: str

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, eq=False)
class SeveralModes(Problem):
    """With the modes that a repair should sample one by one, and their shares if known."""

    modes: tuple[Mode, ...]
    log_shares: tuple[Node, ...] = ()


@dataclass(frozen=True, eq=False)
class HeavierMode(Problem):
    """With a start in the mode that holds nearly all the mass."""

    start: FloatArray


@dataclass(frozen=True, eq=False)
class HeavyTails(Problem):
    """With the transform that would make the tails light."""

    transform: SinhTransform


@dataclass(frozen=True, eq=False)
class LimitingBasis(Problem):
    """With the entries of the recipe that give a larger one; none if it cannot grow."""

    grown: Mapping[str, float | list[float]]
    reason: str  # the message without its remedy


@dataclass(frozen=True, eq=False)
class MisjudgedScale(Problem):
    """With the entries of the recipe that give the right one."""

    entries: Mapping[str, object]


@dataclass(frozen=True, eq=False)
class MisjudgedDefaults(Problem):
    """With the widening that the next run should have."""

    widening: Widening


@dataclass(frozen=True)
class Verdict:
    """What one check found.

    `problems` make a fit fail. `doubts` do not, but are worth a repair if there is one. A check
    that does not apply gives the reason as `skipped`. `explain()` prints the `note`. `remarks`
    are what every reader must know, so the printed fit has them, also after loading.
    """

    problems: tuple[Problem, ...] = ()
    doubts: tuple[Problem, ...] = ()
    note: str | None = None
    skipped: str | None = None
    remarks: tuple[str, ...] = ()


PASSED = Verdict()


def failed(kind: Kind, *messages: str) -> Verdict:
    """The verdict with a problem for each message."""
    return Verdict(tuple(Problem(kind, message) for message in messages))


def doubted(kind: Kind, message: str) -> Verdict:
    """The verdict on a run that passes, but that a repair might improve."""
    return Verdict(doubts=(Problem(kind, message),))


def skipped(reason: str) -> Verdict:
    """The verdict of a check that does not apply."""
    return Verdict(skipped=reason)


_Subclass = TypeVar("_Subclass", bound=Problem)


def first_of(subclass: type[_Subclass], problems: Iterable[Problem]) -> _Subclass | None:
    """The first of the problems that carries what this subclass does."""
    return next((problem for problem in problems if isinstance(problem, subclass)), None)


def distinct(problems: tuple[Problem, ...]) -> tuple[Problem, ...]:
    """The problems, with each message once."""
    return tuple({problem.message: problem for problem in problems}.values())
