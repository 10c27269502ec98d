"""What a case gives the harness."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import posteriori as po


class Stan(NamedTuple):
    """A Stan program with its data, and the variables that are scored.

    Their first `comparable` elements are the same quantities as our first; None means all.
    """

    code: str
    data: Mapping[str, object]
    scored: Sequence[str]
    metric: str = "diag_e"
    comparable: int | None = None


class Case(NamedTuple):
    """The arguments of `po.fit`, the names that are scored, and the same model in Stan.

    The last two may depend on our fit, from which Stan can then take its default priors.
    """

    model: str | Callable[..., None]
    data: object
    options: Mapping[str, object]
    scored: Sequence[str] | Callable[[po.Posterior], Sequence[str]]
    stan: Callable[[po.Posterior], Stan] | None = None


def program(name: str) -> str:
    return (Path(__file__).parent / "stan" / f"{name}.stan").read_text()
