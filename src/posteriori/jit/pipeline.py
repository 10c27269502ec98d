"""Numba's compiler, rearranged so that each function is optimised and emitted only once.

Numba makes machine code of every function that it meets, and again of a copy in each of its
callers. Here a helper stays LLVM IR until an entry point links it. Only functions that ask for this
are affected: nothing in Numba is patched or configured.
"""

import dis
import gc
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Protocol

import llvmlite.binding as llvm
from llvmlite import ir
from numba import typeof
from numba.core import compiler, types
from numba.core.base import BaseContext
from numba.core.codegen import CodeLibrary, JITCodeLibrary
from numba.core.funcdesc import FunctionDescriptor
from numba.core.registry import cpu_target
from numba.core.typing import Signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

# How the names of LLVM functions begin
_PYTHON_WRAPPER = "_ZN7cpython"
_RUNTIME = ("NRT_", "nrt_")


class _Compiled(Protocol):
    """What is read here of Numba's `CompileResult`, whose fields have no types."""

    signature: Signature
    fndesc: FunctionDescriptor
    library: CodeLibrary


class Compiler(compiler.Compiler):
    """The `pipeline_class` of every compiled function."""

    def compile_extra(self, function: Callable[..., object]) -> _Compiled:
        if self.state.library is None:
            self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
        with _no_garbage_collection():
            return super().compile_extra(function)


def link_into_callers(
    function: Callable[..., object], options: Mapping[str, object], always_inline: bool = False
) -> None:
    """Let compiled code call a plain function, which must count no references."""
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(flags, {"nopython": True, **options})
    flags.no_compile = True  # type: ignore[misc, assignment]  # means: make no machine code
    parameters = inspect.signature(function)

    @cache
    def compiled(argument_types: tuple[types.Type, ...]) -> _Compiled:
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _UnlinkedLibrary(target.codegen(), function.__qualname__)
        pipeline = Compiler(typing, target, library, argument_types, None, flags, {})
        result = pipeline.compile_extra(function)
        code = library.get_function(result.fndesc.mangled_name)
        if always_inline:
            code.add_function_attribute("alwaysinline")
        elif _has_loop(function):
            # Each copy of the loop would be vectorised and unrolled on its own.
            code.add_function_attribute("noinline")
        return result

    class Typing(AbstractTemplate):
        key = function

        def generic(
            self, positional: Sequence[types.Type], named: Mapping[str, types.Type]
        ) -> Signature:
            given = parameters.bind(*positional, **named).arguments
            # Numba gives each constant a type of its own, and would compile once for each.
            argument_types = tuple(
                types.unliteral(given[name]) if name in given else typeof(parameter.default)
                for name, parameter in parameters.parameters.items()
            )
            return compiled(argument_types).signature.replace(pysig=parameters)

    def emit_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        result = compiled(signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, args)

    infer_global(function, types.Function(Typing))
    lower_builtin(function, types.VarArg(types.Any))(emit_call)


class _Library(JITCodeLibrary):
    """The code of one function, with private copies of all that it calls."""

    def add_linking_library(self, library: CodeLibrary) -> None:
        super().add_linking_library(library)
        if isinstance(library, _UnlinkedLibrary):
            self._linking_libraries += library._linking_libraries

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        """Prune reference counts, which would keep loops from being vectorised."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            # Numba's own version also builds a pass manager for each mere declaration.
            if not function.is_declaration and not function.name.startswith(_PYTHON_WRAPPER):
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        # An array is passed as seven or more numbers. LLVM drops those that a private function does
        # not read. Calls to the runtime must keep their form, for Numba to prune them.
        for function in self._final_module.functions:
            is_copy = function.linkage == llvm.Linkage.linkonce_odr
            if is_copy and not function.name.startswith(_RUNTIME):
                function.linkage = llvm.Linkage.internal
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _UnlinkedLibrary(_Library):
    """The plain IR of a function that counts no references. Its callers link what it calls."""

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True


def _has_loop(function: Callable[..., object]) -> bool:
    return any("JUMP_BACKWARD" in step.opname for step in dis.get_instructions(function))


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Compiling makes many objects that stay in use, and each collection would search them all."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
