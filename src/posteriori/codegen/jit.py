"""Turning IR text into machine code for this processor."""

import ctypes
import itertools
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from hashlib import sha256
from pathlib import Path

import llvmlite.binding as llvm

from posteriori.forking import at_fork
from posteriori.version import __version__

# Compiled code is freed when it has left this cache and no kernel uses it.
KEPT_MODULES = 64
_KEPT: list[object] = []  # and this never is, since its addresses stand in the code of kernels
_LIBRARY_NUMBERS = itertools.count()

# A fork waits for LLVM, or the child would inherit its lock from a thread that is not there.
if _lock := getattr(getattr(llvm.ffi.lib, "_lock", None), "_lock", None):
    at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class MachineCode:
    """The `address` of a compiled function, valid while this object lives."""

    def __init__(self, text: str, optimise: bool) -> None:
        self._linker = llvm.create_lljit_compiler(_target_machine(optimise))
        self._library = _linked(self._linker, _object(text, optimise), _windows_functions(text))
        self.address: int = self._library["run"]


compile_module = lru_cache(KEPT_MODULES)(MachineCode)


def install(text: str) -> int:
    """The address of code that is the same for every model. It lives as long as the process.

    It is stored, so that later processes only load it.
    """
    text, routines = _with_named_routines(text)
    image = _stored(text, lambda: _object(text, optimise=True))
    return _for_good(image, routines | _windows_functions(text))


def stored_by_name(name: str, write: Callable[[], str], package: Path | None = None) -> int:
    """The address of stored code that calls no routine. It lives as long as the process.

    A later process does not even write its text, so that may depend only on the sources of
    `codegen`, `graph` and one further `package`. As with bytecode, their sizes and dates show
    whether they have changed.
    """
    here = Path(__file__).parent
    stamps = [_stamps(folder) for folder in (here, here.parent / "graph", package) if folder]

    def compiled() -> bytes:
        text, routines = _with_named_routines(write())
        assert not routines, "their addresses would not hold in a later process"
        return _object(text, optimise=True)

    return _for_good(_stored(repr((name, __version__, stamps)), compiled), {})


@cache
def _stamps(folder: Path) -> list[tuple[int, int]]:
    statuses = map(Path.stat, sorted(folder.rglob("*.py")))
    return [(status.st_size, status.st_mtime_ns) for status in statuses]


def _for_good(image: bytes, routines: dict[str, int]) -> int:
    """Such code shares one linker, since making that takes longer than the linking does."""
    linker = _shared_linker()
    library = _linked(linker, image, routines)
    _KEPT.append((linker, library))
    return library["run"]


@cache
def _shared_linker() -> llvm.LLJIT:
    return llvm.create_lljit_compiler(_target_machine(optimise=True))


def _linked(linker: llvm.LLJIT, image: bytes, routines: dict[str, int]) -> llvm.ResourceTracker:
    builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
    for name, address in routines.items():
        builder.import_symbol(name, address)
    return builder.export_symbol("run").link(linker, f"library{next(_LIBRARY_NUMBERS)}")


def _with_named_routines(text: str) -> tuple[str, dict[str, int]]:
    """An address in the text holds only in this process, so each gets a name for the linker."""
    names: dict[int, str] = {}

    def named(address: re.Match[str]) -> str:
        return "@" + names.setdefault(int(address[1]), f"routine{len(names)}")

    text = re.sub(r"inttoptr \(i64 (\d+) to ptr\)", named, text)
    declarations = "".join(f"declare void @{name}()\n" for name in names.values())
    return declarations + text, {name: address for address, name in names.items()}


def _windows_functions(text: str) -> dict[str, int]:
    """The addresses of the C functions that a module declares, in the C library that Python uses.

    A search of the process would first find msvcrt.dll, whose `exp` is slower and less exact.
    """
    if sys.platform != "win32":
        return {}
    library = ctypes.CDLL("ucrtbase")
    names = re.findall(r"^declare double @(\w+)\(", text, re.MULTILINE)
    return {name: ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in names}


def _object(text: str, optimise: bool) -> bytes:
    machine = _target_machine(optimise)
    context = llvm.create_context()  # the shared one would keep every constant for ever
    with llvm.parse_assembly(text, context) as module:
        return machine.emit_object(module)


def _stored(key: str, make: Callable[[], bytes]) -> bytes:
    """Kept beside the bytecode, if that is writable, with a checksum against a damaged file."""
    name = sha256((_host() + key).encode()).hexdigest()[:32]
    path = Path(__file__).parent / "__pycache__" / f"{name}.object"
    with suppress(OSError):
        content = path.read_bytes()
        if content[:32] == sha256(content[32:]).digest():
            return content[32:]
    image = make()
    with suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(sha256(image).digest() + image)
    return image


@cache
def _host() -> str:
    """All that machine code depends on, besides its text."""
    return repr((llvm.llvm_version_info, llvm.get_process_triple(), _host_features().flatten()))


@cache
def _host_features() -> llvm.FeatureMap:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_features()


def host_width() -> int:
    """How many floats one vector register holds: 8 with AVX-512, 4 with AVX, else 2."""
    features = _host_features()
    return 8 if features.get("avx512f") else 4 if features.get("avx") else 2


@cache
def _target_machine(optimise: bool) -> llvm.TargetMachine:
    features = _host_features().flatten()
    triple = llvm.get_process_triple()
    # Unoptimised Arm code reaches its constants only within 4 GB, and the linker aborts the process
    # if it has placed them further off.
    optimise |= triple.startswith("aarch64") and "linux" in triple
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(features=features, opt=int(optimise), jit=True)
