"""The names of single numbers: `b`, `a[AITKIN]`, `omega[0, 1]`."""

from collections.abc import Iterable, Sequence
from itertools import product

from posteriori.graph import Shape


def scalar_names(
    name: str, shape: Shape, labels: Sequence[Iterable[object] | None] | None = None
) -> list[str]:
    """A name for each element, in row order."""
    if not shape:
        return [name]
    axes = [
        range(length) if named is None else named
        for length, named in zip(shape, labels or (None,) * len(shape), strict=True)
    ]
    return [f"{name}[{', '.join(map(str, index))}]" for index in product(*axes)]
