"""Routines that every kernel can call, each compiled or looked up once per process."""

import ctypes
import importlib
from collections.abc import Callable
from functools import cache
from typing import Any

from posteriori.codegen import vector_math
from posteriori.codegen.ir import Function, Value, at_address, call, from_lanes
from posteriori.codegen.jit import install

# Functions of one lane: from the C library by these names, and the rest from SciPy.
_C_LIBRARY = {name: name for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "erf")}
_C_LIBRARY |= {"arcsin": "asin", "arctan2": "atan2", "arcsinh": "asinh", "gammaln": "lgamma"}
_C_LIBRARY["log1p_of_fraction"] = "log1p"


def special_function(name: str, *args: Value) -> Value:
    """A call of the function `name` on scalars or vectors."""
    width = max(arg.width for arg in args)
    if width == 1:
        return _one_lane(name, *args)
    return call(at_address(vector_routine(name, width, len(args))), *args)


def _one_lane(name: str, *args: Value) -> Value:
    if name == "exp_of_negative":
        return _one_lane("exp", -args[0])
    if name in _C_LIBRARY:
        return call(args[0].block.function.declare(_C_LIBRARY[name], "double", len(args)), *args)
    signature = f"double ({'double, ' * len(args)}int"
    target = scipy_routine("special.cython_special", name.replace("digamma", "psi"), signature)
    return call(target, *args, extra=", i32 0")


@cache
def vector_routine(name: str, width: int, count: int) -> int:
    """The address of the function `name` of `count` vectors."""
    function = Function([("double", width)] * count)
    args = function.parameters
    if hasattr(vector_math, name):
        return install(function.finish(getattr(vector_math, name)(*args)))
    if name in vector_math.PARTIAL:
        function.return_if(*(part(args[0]) for part in vector_math.PARTIAL[name]))
    lanes = [_one_lane(name, *(arg.lane(i) for arg in args)) for i in range(width)]
    return install(function.finish(from_lanes(lanes)))


@cache
def for_each_row() -> Callable[..., None]:
    """run(program, slots, points, their width, results, their width, rows), without the GIL."""
    kinds = ("ptr", "ptr", "ptr", "i64", "ptr", "i64", "i64")
    function = Function([(kind, 1) for kind in kinds])
    program, slots, points, width, results, result_width, rows = function.parameters
    with function.loop(rows) as loop:
        point, result = (
            points.offset(loop.counter * width),
            results.offset(loop.counter * result_width),
        )
        loop.block.perform(f"call double {program.name}({point}, {result}, {slots})", "double")
    return as_python_function(function, kinds)


@cache
def for_each_point() -> Callable[..., None]:
    """run(kernel, slots, points, their width, values, gradients, rows), without the GIL."""
    kinds = ("ptr", "ptr", "ptr", "i64", "ptr", "ptr", "i64")
    function = Function([(kind, 1) for kind in kinds])
    kernel, slots, points, width, values, gradients, rows = function.parameters
    with function.loop(rows) as loop:
        start = loop.counter * width
        arguments = f"{points.offset(start)}, {gradients.offset(start)}, {slots}"
        value = loop.block.perform(f"call double {kernel.name}({arguments})", "double")
        loop.block.store(value, values.offset(loop.counter))
    return as_python_function(function, kinds)


def as_python_function(function: Function, kinds: tuple[str, ...]) -> Callable[..., None]:
    """Compile a function of "ptr" and "i64" parameters. Python calls it without the GIL."""
    parameters = [ctypes.c_void_p if kind == "ptr" else ctypes.c_int64 for kind in kinds]
    return ctypes.CFUNCTYPE(None, *parameters)(install(function.finish()))


def _python_api(name: str, result: type, *parameters: type) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


@cache
def scipy_routine(module: str, name: str, signature: str = "") -> str:
    """The call target of a C function that SciPy exports, picking the overload by signature."""
    name_of = _python_api("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
    open_up = _python_api(
        "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
    )
    exported = importlib.import_module(f"scipy.{module}").__pyx_capi__
    for key in (name, *(f"__pyx_fuse_{overload}{name}" for overload in range(3))):
        if key in exported and (found := name_of(exported[key])).startswith(signature.encode()):
            return at_address(open_up(exported[key], found))
    raise ImportError(f"scipy.{module} no longer exports {name}")
