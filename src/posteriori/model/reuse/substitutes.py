"""Versions of `len`, `np.ones` and `np.asarray` that take opaque columns.

Python and NumPy give an object no say in these, though they often serve row by row, as in
`np.c_[np.ones(len(x)), x]`. The run on opaque columns has them in place of the real ones.
"""

from collections.abc import Callable, Sized
from functools import partial

import numpy as np

from posteriori.graph import Node
from posteriori.model.reuse.opaque import Ledger, OpaqueColumn, RowCount, flattened

_CONVERTING = ("array", "asarray", "ascontiguousarray")
_FILLING = ("full", "ones", "zeros")


def substitutes(ledger: Ledger) -> list[tuple[object, object]]:
    """Pairs of a real object and the one that takes its place."""
    own: dict[str, object] = {"c_": _Columns()}
    own |= {name: partial(_converted, getattr(np, name)) for name in _CONVERTING}
    own |= {name: partial(_filled, ledger, getattr(np, name)) for name in _FILLING}
    pairs = [(getattr(np, name), substitute) for name, substitute in own.items()]
    return [*pairs, (np, _Numpy(own)), (len, partial(_length, ledger))]


class _Numpy:
    def __init__(self, own: dict[str, object]) -> None:
        vars(self).update(own)

    def __getattr__(self, name: str) -> object:
        return getattr(np, name)


class _Columns:
    def __getitem__(self, parts: object) -> object:
        return _converted(np.c_.__getitem__, parts)


def _length(ledger: Ledger, value: Sized) -> int | RowCount:
    if isinstance(value, OpaqueColumn):
        return value.shape[0]
    length = len(value)
    return RowCount(ledger) if type(value) is Node and length == ledger.rows else length


def _converted(function: Callable[..., object], *args: object, **kwargs: object) -> object:
    parts = list(flattened(args))
    hidden = next((part for part in parts if isinstance(part, OpaqueColumn)), None)
    if hidden is None or any(type(part) is Node for part in parts):
        return function(*args, **kwargs)
    return hidden.computed(function, args, kwargs, is_by_row=True)


def _filled(
    ledger: Ledger, function: Callable[..., np.ndarray], shape: object, *args: object, **kw: object
) -> object:
    lengths = list(flattened([shape]))
    if not any(isinstance(length, RowCount) for length in lengths):
        return function(shape, *args, **kw)
    known = [ledger.rows if isinstance(length, RowCount) else length for length in lengths]
    blank = OpaqueColumn(np.zeros(ledger.rows), ledger)
    return blank.computed(partial(function, known), args, kw, is_by_row=True)
