"""What a file says of an approximation besides its tensors. The keys belong to the file format."""

from typing import TypedDict


class SavedLayout(TypedDict):
    """A `JacobianLayout`. A part is its parameters, layer, is_matrix, outs and ins."""

    parts: list[tuple[list[str], str | None, bool, int, int]]
    full: bool
    outputs: int
    row_entries: int
    input_entries: int


class Details(TypedDict, total=False):
    """Each kind of approximation writes the keys that it needs."""

    head: str
    prior: float
    layout: SavedLayout
    blend: tuple[float, float]
