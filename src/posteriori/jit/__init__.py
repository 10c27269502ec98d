"""How loops are compiled by Numba, and kept on disk.

Compiled code may call functions, and read constants, of its own folder. Its cache is keyed on the
sources there.
"""

import hashlib
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import event
from numba.core.typing import Signature

from posteriori.jit.pipeline import Compiler, link_into_callers

_Function = TypeVar("_Function", bound=Callable[..., object])
# A module with compiled code imports one of these.
_COMPILERS = (b"posteriori.jit", b"posteriori.methods.compiled")

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_HELPER_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True}
_INNER_OPTIONS = {**_HELPER_OPTIONS, "_nrt": False}
_njit = partial(numba.njit, pipeline_class=Compiler)
_cfunc = partial(numba.cfunc, pipeline_class=Compiler)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled code calls."""
    return _njit(**_HELPER_OPTIONS)(function)


def inner_helper(function: _Function) -> _Function:
    """As `helper`, for a function that neither makes nor returns an array.

    It counts no references, which would cost more than the arithmetic on a few coordinates. It also
    compiles faster: not for each constant that it is called with, and only as part of its callers.
    """
    link_into_callers(function, _INNER_OPTIONS)
    return function


def inlined(function: _Function) -> _Function:
    """As `inner_helper`, but copied into each caller even if it has a loop."""
    link_into_callers(function, _INNER_OPTIONS, always_inline=True)
    return function


def entry_point(function: Callable[..., Any], *other_folders: Path) -> Any:
    """Compile a function on first use, and keep the result on disk if any folder is writable.

    It may call compiled code of the `other_folders` too.
    """
    # Numba watches only the function's own file, but names its cache after the function.
    folders = *other_folders, Path(function.__code__.co_filename).parent
    function.__qualname__ += "".join(f"_{_digest_of_sources(folder)}" for folder in folders)
    try:
        compiled = _njit(cache=True, **_OPTIONS)(function)
        how_often = "once after installing"
    except RuntimeError:
        compiled = _njit(**_OPTIONS)(function)
        how_often = "in every process, since no cache folder is writable; set NUMBA_CACHE_DIR"
    event.register("numba:compile", _Announcer(compiled, how_often))
    return compiled


def c_function(function: Callable[..., Any], signature: Signature) -> Any:
    """Compile a function now, or load it, for machine code to call at its `address`."""
    function.__qualname__ += f"_{_digest_of_sources(Path(function.__code__.co_filename).parent)}"
    options = {name: _OPTIONS[name] for name in ("fastmath", "error_model")}
    try:
        return _cfunc(signature, cache=True, **options)(function)
    except RuntimeError:  # no folder is writable
        return _cfunc(signature, **options)(function)


@cache
def _digest_of_sources(folder: Path) -> str:
    """Of the folder's own modules, and of those below it that have compiled code."""
    sources = {path: path.read_bytes() for path in sorted(folder.rglob("*.py"))}
    watched = (
        source
        for path, source in sources.items()
        if path.parent == folder or any(name in source for name in _COMPILERS)
    )
    return hashlib.sha256(b"".join(watched)).hexdigest()[:12]


class _Announcer(event.Listener):
    """Explains the wait when a function is not found in the cache."""

    has_spoken = False

    def __init__(self, function: object, how_often: str) -> None:
        self.function = function
        self.how_often = how_often

    def on_start(self, compiling: event.Event) -> None:
        if compiling.data["dispatcher"] is self.function and not _Announcer.has_spoken:
            _Announcer.has_spoken = True
            print(f"posteriori: compiling its inner loops ({self.how_often}) ...", file=sys.stderr)

    def on_end(self, compiling: event.Event) -> None:
        pass
