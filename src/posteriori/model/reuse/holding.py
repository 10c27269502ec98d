"""`HeldFunction`: a model function with what it reads from outside, as that was at the fit.

Globals, closure cells and defaults are copied, and so are the containers, objects and helper
functions that they lead to. What cannot be copied, such as a module or a file, is listed.
"""

from __future__ import annotations

import copy
import dis
import random
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from posteriori.distributions import Distribution
from posteriori.graph.sparse import is_sparse

ModelFunction: TypeAlias = Callable[..., object]
_Value = TypeVar("_Value")

_IMMUTABLE = (type(None), int, float, complex, str, bytes, range, slice, np.generic, np.dtype)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
# Packages whose functions give the same result for the same arguments, but for `_IMPURE` names
_PURE_PACKAGES = frozenset(
    ["builtins", "functools", "itertools", "math", "numpy", "operator", "posteriori", "scipy"]
)
_IMPURE = re.compile(r"random|rvs|^load|^read|^from|genfromtxt|memmap|^(open|input|eval|exec)$")
# What Python itself looks for among a function's globals
_MODULE_ATTRIBUTES = frozenset(["__builtins__", "__name__", "__package__", "__spec__", "__file__"])
# Objects copied for one function. Each run copies them again, at about a microsecond apiece.
_MOST_OBJECTS = 100_000
# Numbers in one array or frame that is copied: 400 MB
_MOST_NUMBERS = 50_000_000
# Numbers in an array that each run gets afresh. A larger one is shared, and cannot be written to.
_MOST_NUMBERS_PER_RUN = 10_000


class HeldFunction:
    """A copy of `original` that later changes to its surroundings do not reach.

    `unheld` names what it still reads from outside. `values` stand for some of its own variables,
    in a copy that was pickled. `was_confirmed` is set once it has given the fitted model again.
    """

    def __init__(self, original: ModelFunction, values: Mapping[str, object] | None = None) -> None:
        self.original, self.was_pickled, self.was_confirmed = original, values is not None, False
        copier = _Copier(original, values or {})
        self._copy = copier.copied(original, "the model function")
        self.unheld = list(dict.fromkeys(copier.unheld))
        self.reads_arrays = copier.has_arrays
        self._has_state = copier.has_state

    def fresh(self) -> ModelFunction:
        """The function for one run, which may use up random numbers or change its arrays."""
        return _Copier(self._copy, {}).copied(self._copy, "") if self._has_state else self._copy

    def with_substitutes(self, pairs: Iterable[tuple[object, object]]) -> ModelFunction:
        """The function for one run, which sees the second of each pair in place of the first."""
        return _Copier(self._copy, {}, pairs).copied(self._copy, "")

    def __reduce__(self) -> tuple[type[HeldFunction], tuple[ModelFunction, dict[str, object]]]:
        # `pickle` finds a function by its name, which leads to the original and not to the copy.
        variables = _variables(self._copy) if isinstance(self._copy, FunctionType) else {}
        plain = {name: value for name, value in variables.items() if _is_plain(value)}
        return HeldFunction, (self.original, plain)


class _Copier:
    """Copies a function and what it leads to, each object once."""

    def __init__(
        self,
        root: ModelFunction,
        values: Mapping[str, object],
        substitutes: Iterable[tuple[object, object]] = (),
    ) -> None:
        self._root, self._values = root, values
        # By id, each object with its copy. Holding the object keeps that id in use.
        self._copies = {id(pair[0]): pair for pair in substitutes}
        self.unheld: list[str] = []
        self.has_arrays = False
        self.has_state = False  # whether a run could change the copy

    def copied(self, value: _Value, name: str) -> _Value:
        if isinstance(value, _IMMUTABLE):
            return value
        if id(value) not in self._copies:
            try:
                self._noted(value, self._copy_of(value, name))
            except RecursionError:
                self._noted(value, self._left(value, name))
        return cast("_Value", self._copies[id(value)][1])

    def _noted(self, original: object, duplicate: _Value) -> _Value:
        """A copy is noted before it is filled, since it may lead back to itself."""
        self._copies[id(original)] = original, duplicate
        return duplicate

    def _left(self, value: object, name: str) -> object:
        self.unheld.append(name)
        return value

    def _copy_of(self, value: object, name: str) -> object:
        if len(self._copies) > _MOST_OBJECTS:
            return self._left(value, name)
        if isinstance(value, FunctionType) and (value is self._root or self._is_users(value)):
            return self._function(value)
        if isinstance(value, MethodType) and not isinstance(value.__self__, _GENERATORS):
            return MethodType(self.copied(value.__func__, name), self.copied(value.__self__, name))
        if isinstance(value, partial):
            arguments, keywords = self.copied(value.args, name), self.copied(value.keywords, name)
            return partial(self.copied(value.func, name), *arguments, **keywords)
        if isinstance(value, tuple) and (type(value) is tuple or hasattr(value, "_fields")):
            return tuple.__new__(type(value), [self.copied(item, name) for item in value])
        if isinstance(value, Distribution) and _is_pure(type(value)):
            return value.map(lambda leaf: self.copied(leaf, name))
        if _is_pure(value):
            return value
        return self._mutable(value, name)

    def _mutable(self, value: object, name: str) -> object:
        self.has_state = True
        if isinstance(value, np.ndarray):
            return self._array(value, name)
        if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom):
            return copy.deepcopy(value)
        if isinstance(value, list | set | frozenset | dict) and len(value) <= _MOST_OBJECTS:
            return self._container(value, name)
        if is_sparse(value):
            self.has_arrays = True
            return value.copy()
        if _package_of(type(value)) == "pandas" and np.size(value) <= _MOST_NUMBERS:  # type: ignore[arg-type]
            self.has_arrays = True
            return copy.deepcopy(value)
        if _is_record(value):
            return self._record(value, name)
        return self._left(value, name)

    def _array(self, array: np.ndarray, name: str) -> object:
        self.has_arrays = True
        if array.size > _MOST_NUMBERS:
            return self._left(array, name)
        if array.flags.owndata and not array.flags.writeable:
            return array
        duplicate = array.copy("K")
        duplicate.flags.writeable = array.size <= _MOST_NUMBERS_PER_RUN
        return duplicate

    def _container(
        self,
        container: list[object] | set[object] | frozenset[object] | dict[object, object],
        name: str,
    ) -> object:
        duplicate = self._noted(container, copy.copy(container))
        if isinstance(duplicate, list):
            duplicate[:] = [self.copied(item, name) for item in duplicate]
        elif isinstance(duplicate, dict):
            items = {self.copied(key, name): self.copied(x, name) for key, x in duplicate.items()}
            duplicate.clear()
            duplicate.update(items)
        return duplicate

    def _record(self, record: object, name: str) -> object:
        """An object with its attributes. Its class, and what the methods read, stay outside."""
        if _package_of(type(record)) not in sys.stdlib_module_names:
            self.unheld.append(name)
        duplicate = object.__new__(type(record)) if _is_bare(record) else copy.copy(record)
        self._noted(record, duplicate)
        attributes = {key: self.copied(x, f"{name}.{key}") for key, x in vars(record).items()}
        vars(duplicate).update(attributes)
        return duplicate

    def _function(self, function: FunctionType) -> FunctionType:
        code, reads = function.__code__, _reads_of(function.__code__)
        self.unheld += reads.impure
        self.has_state |= not reads.assigned.isdisjoint([*code.co_freevars, *reads.variables])
        if not reads.variables.isdisjoint(("globals", "eval", "exec")):
            self.unheld.append(f"the globals of {function.__name__}")
            return function
        namespace = {key: x for key, x in function.__globals__.items() if key in _MODULE_ATTRIBUTES}
        if id(len) in self._copies and "len" in reads.variables:
            namespace["len"] = self._copies[id(len)][1]
        # Functions that were defined together may share a cell.
        cells = [
            self._copies.setdefault(id(cell), (cell, CellType()))[1]
            for cell in function.__closure__ or ()
        ]
        closure = cast("tuple[CellType, ...]", tuple(cells))
        duplicate = FunctionType(code, namespace, function.__name__, None, closure)
        self._noted(function, duplicate)
        variables = _variables(function) | (dict(self._values) if function is self._root else {})
        for name, value in variables.items():
            if name in code.co_freevars:
                closure[code.co_freevars.index(name)].cell_contents = self.copied(value, name)
            else:
                namespace[name] = self.copied(value, name)
        duplicate.__defaults__ = self.copied(function.__defaults__, "a default")
        duplicate.__kwdefaults__ = self.copied(function.__kwdefaults__, "a default")
        for name, value in vars(function).items():
            setattr(duplicate, name, self.copied(value, f"{function.__name__}.{name}"))
        return duplicate

    def _is_users(self, function: FunctionType) -> bool:
        """Whether a function was written beside the model, and not installed."""
        is_beside = function.__module__ == getattr(self._root, "__module__", None)
        return is_beside or not _is_installed(function)


class _Reads(NamedTuple):
    """The global `variables` in some code, its `impure` names, and the outer names `assigned`."""

    variables: frozenset[str]
    impure: list[str]
    assigned: frozenset[str]


@lru_cache(maxsize=256)
def _reads_of(code: CodeType) -> _Reads:
    variables, assigned = set(), set()
    impure = [name for name in code.co_names if _IMPURE.search(name)]
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            variables.add(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            impure.append(instruction.argval)
        elif instruction.opname in ("STORE_GLOBAL", "STORE_DEREF"):
            assigned.add(instruction.argval)
    for inner in (_reads_of(x) for x in code.co_consts if isinstance(x, CodeType)):
        variables |= inner.variables
        impure += inner.impure
        assigned |= inner.assigned
    return _Reads(frozenset(variables), impure, frozenset(assigned))


def _variables(function: FunctionType) -> dict[str, object]:
    """The values of the globals and the closure cells that a function reads."""
    code, namespace = function.__code__, function.__globals__
    found = {name: namespace[name] for name in sorted(_reads_of(code).variables & namespace.keys())}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # the variable has no value yet
            continue
    return found


def _package_of(value: object) -> str:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return (module or "").partition(".")[0]


def _is_installed(value: object) -> bool:
    package = _package_of(value)
    if package in _PURE_PACKAGES or package in sys.stdlib_module_names:
        return True
    return "-packages" in (getattr(sys.modules.get(package), "__file__", None) or "")


def _is_pure(value: object) -> bool:
    """Whether this is a library's module, class or function that holds no state."""
    if isinstance(value, np.ufunc) or type(value) is object:
        return True
    if not (isinstance(value, ModuleType) or callable(value)):
        return False
    is_bound = not isinstance(getattr(value, "__self__", None), ModuleType | None)
    names = [str(getattr(value, key, "")) for key in ("__name__", "__module__")]
    is_impure = any(_IMPURE.search(name) for name in names)
    is_named = bool(names[0])
    return is_named and _package_of(value) in _PURE_PACKAGES and not is_bound and not is_impure


def _is_record(value: object) -> bool:
    """Whether an object keeps its state in plain attributes, and a copy of it does no harm."""
    kind = type(value)
    if kind.__name__ in ("SimpleNamespace", "Namespace"):
        return True
    is_unique = isinstance(value, type | ModuleType | Enum) or hasattr(kind, "__del__")
    return not is_unique and not _is_installed(kind) and _is_bare(value)


def _is_bare(value: object) -> bool:
    """Whether an object consists of its `__dict__` alone."""
    kind = type(value)
    has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    return kind.__new__ is object.__new__ and hasattr(value, "__dict__") and not has_slots


def _is_plain(value: object) -> bool:
    """Whether a value is sure to be pickled without code."""
    if type(value) is dict:
        return all(map(_is_plain, value.items()))
    if type(value) is list or type(value) is tuple:
        return all(map(_is_plain, value))
    if type(value) is np.ndarray or is_sparse(value):
        return not value.dtype.hasobject
    return type(value) in (*_IMMUTABLE, bool) or isinstance(value, (np.generic, *_GENERATORS))
