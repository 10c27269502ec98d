"""`Labels`: the names of the groups along one axis of an unknown."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from posteriori.data import encode
from posteriori.errors import DataError, suggest


class Labels:
    """The `levels` of the grouping called `name`, in the order of the axis."""

    def __init__(self, name: str, levels: Any) -> None:
        self.name = name
        self.levels = np.asarray(levels)

    def __len__(self) -> int:
        return len(self.levels)

    def __iter__(self) -> Iterator[Any]:
        dates = self.levels.dtype.kind == "M"
        return iter(self.levels if dates else self.levels.tolist())

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, Labels) and list(other) == list(self))

    def __repr__(self) -> str:
        return repr(self.name)

    def positions(self, key: Any) -> Any:
        """Where the label, or each label of an array, stands on the axis."""
        wanted = np.asarray(key)
        codes = encode(wanted.ravel(), self.levels)[1]
        if codes.size and codes.min() < 0:
            row = int(codes.argmin())
            label = wanted.ravel()[row : row + 1].tolist()[0]
            where = f" (row {row}, counting from 0)" if wanted.ndim == 1 else ""
            raise DataError(
                f"{label!r}{where} is not a label of {self.name!r}. {suggest(label, self)} A "
                "labelled axis is indexed by label, also where the labels are integers."
            )
        return codes.reshape(wanted.shape) if wanted.ndim else int(codes[0])
