"""Turning IR text into machine code for this processor."""

from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm

from posteriori.forking import at_fork

# Compiled code is freed when it has left this cache and no kernel uses it.
KEPT_MODULES = 64

# A fork waits for LLVM, or the child would inherit its lock from a thread that is not there.
if _lock := getattr(getattr(llvm.ffi.lib, "_lock", None), "_lock", None):
    at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class MachineCode:
    """The `address` of a compiled function, valid while this object lives."""

    def __init__(self, text: str, optimise: bool) -> None:
        machine = _target_machine(optimise)
        context = llvm.create_context()  # the shared one would keep every constant for ever
        with llvm.parse_assembly(text, context) as module:
            image = machine.emit_object(module)
        self._linker = llvm.create_lljit_compiler(machine)
        builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
        self._library = builder.export_symbol("run").link(self._linker, "kernel")
        self.address: int = self._library["run"]


compile_module = lru_cache(KEPT_MODULES)(MachineCode)


@cache
def _host_features() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_features()


def host_width() -> int:
    """How many floats one vector register holds: 8 with AVX-512, 4 with AVX, else 2."""
    features = _host_features()
    return 8 if features.get("avx512f") else 4 if features.get("avx") else 2


@cache
def _target_machine(optimise: bool) -> Any:
    features = _host_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(features=features, opt=int(optimise), jit=True)
