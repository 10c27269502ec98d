"""The usual mistakes in a model function, each put as an error with its line and its remedy."""

import dis
import inspect
import linecache
import re
import traceback
from collections.abc import Callable, Iterable
from types import CodeType, FrameType

from posteriori.distributions import Distribution, Per
from posteriori.distributions.series import Over
from posteriori.errors import DataError, ModelError


def explained(error: Exception, function: Callable[..., object]) -> Exception | None:
    """Our error for one that a model function raised, or None if it is not about the model."""
    code = _code_of(function)
    steps = [
        (frame, number)
        for frame, number in traceback.walk_tb(error.__traceback__)
        if code and frame.f_code.co_filename == code.co_filename
    ]
    ours = error if isinstance(error, ModelError | DataError) else error.__cause__
    if remedy := _remedy(error, steps[-1][0] if steps else None):
        ours = ModelError(f"{error}. {remedy}")
    if not isinstance(ours, ModelError | DataError):
        return None
    if not steps:
        return ours.followed_by("")
    place, number = steps[-1][0].f_code, steps[-1][1]
    line = linecache.getline(place.co_filename, number).strip()
    return ours.followed_by(f"\nIn {place.co_name}, line {number}: {line}")


def current_line(function: Callable[..., object], error: Exception | None = None) -> str:
    """The line of the function's file that is now running, or at which it raised the error."""
    code = _code_of(function)
    if error is None:
        innermost_first = list(traceback.walk_stack(inspect.currentframe()))
    else:
        innermost_first = list(traceback.walk_tb(error.__traceback__))[::-1]
    for frame, number in innermost_first:
        if code and frame.f_code.co_filename == code.co_filename:
            place, line = frame.f_code, linecache.getline(code.co_filename, number).strip()
            return f"line {number} of {place.co_name}" + (f", `{line}`" if line else "")
    return "a step that cannot be followed row by row"


def refuse_data_as_unknowns(function: Callable[..., object], names: Iterable[str]) -> None:
    """`m.y = Normal(...)` reads like `y ~ normal(...)`, but would leave the data `y` unseen."""
    code = _code_of(function)
    if code is None:
        return
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if not (suspects := [name for name in names if name in arguments]):
        return
    # From Python 3.13, one instruction may name two variables.
    uses = [step.argval for step in dis.get_instructions(code) if step.opcode in dis.haslocal]
    used = {name for use in uses for name in (use if type(use) is tuple else (use,))}
    for name in suspects:
        if name not in used and name not in code.co_cellvars:
            raise ModelError(
                f"m.{name} declares an unknown, and the data {name!r} are never used. To fit them, "
                f"write m.observe({name}, distribution); otherwise drop the argument {name}."
            )


def _code_of(function: Callable[..., object]) -> CodeType | None:
    return getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)


def _families(base: type = Distribution) -> dict[str, type]:
    children: list[type] = base.__subclasses__()
    found = {child.__name__: child for child in children}
    return found | {name: x for child in children for name, x in _families(child).items()}


def _remedy(error: Exception, frame: FrameType | None) -> str:
    text = str(error)
    if isinstance(error, IndexError) and "valid indices" in text:
        return (
            "To index a list of numbers by an unknown, record it first: `m._table = [0.3, 0.5]`, "
            "then `m._table[m.k]`."
        )
    if not isinstance(error, TypeError):
        return ""
    families = _families()
    if (called := re.match(r"(\w+)\.__init__\(\)", text)) and called[1] in families:
        slots = inspect.signature(families[called[1]]).parameters.values()
        names = [
            slot.name + "=" * (slot.kind == slot.KEYWORD_ONLY)
            for slot in slots
            if slot.kind not in (slot.VAR_POSITIONAL, slot.VAR_KEYWORD)
        ]
        return (
            f"Write {called[1]}({', '.join(names)}). An unknown gets its name from `m.x = ...` and "
            "its length from .per(...), and data go to m.observe(y, distribution)."
        )
    variables = frame.f_locals.items() if frame else ()
    words = set(re.findall(r"\w+", text))
    # A `Per` is a tuple to Python, whose complaints then do not name it.
    held = [k for k, x in variables if isinstance(x, Per | Over) and "index" in words]
    held += [k for k, x in variables if type(x).__name__ in words & {*families, "Per", "Over"}]
    if held or words & set(families):
        name = held[0] if held and held[0] != "self" else "x"
        return (
            "A distribution becomes an unknown once it is assigned to `m`: write "
            f"`m.{name} = ...`, and then compute with `m.{name}`."
        )
    return ""
