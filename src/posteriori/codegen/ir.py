"""Writing LLVM IR as text, with Python operators.

LLVM's optimiser never runs, since it would take longer than most fits. Its two main gains are made
here instead: an instruction is written once however often it is asked for, and outside the loop
unless an operand changes within it.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache


@cache
def type_of(kind: str, width: int) -> str:
    """The IR name of a scalar or vector type."""
    return kind if width == 1 else f"<{width} x {kind}>"


class InstructionBlock:
    """A run of instructions: the body of a function, or of a loop within it."""

    def __init__(self, function: Function, depth: int) -> None:
        self.function, self.depth = function, depth
        self.lines: list[str] = []
        self.known: dict[str, Value] = {}
        self.label = "entry"  # of the basic block that the next line joins

    def compute(self, instruction: str, kind: str, width: int = 1) -> Value:
        """The result of an instruction that has no side effect."""
        value = self.known.get(instruction)
        if value is None:
            value = self.known[instruction] = self.perform(instruction, kind, width)
        return value

    def perform(self, instruction: str, kind: str, width: int = 1) -> Value:
        """The result of an instruction that must run at this point."""
        name = self.function.fresh("%v")
        self.lines.append(f"{name} = {instruction}")
        return Value(name, kind, width, self)

    def store(self, value: Value, pointer: Value) -> None:
        self.lines.append(f"store {value}, {pointer}, align 8")

    def call(self, target: str, *args: Value) -> None:
        """Call a routine for its effect."""
        self.lines.append(f"call void {target}({', '.join(map(str, args))})")


def _binary(float_op: str, int_op: str, reflected: bool = False) -> Callable[..., Value]:
    def method(self: Value, other: Value | float) -> Value:
        op = float_op if self.kind == "double" else int_op
        block, a, b = _align(self, other)
        a, b = (b, a) if reflected else (a, b)
        return block.compute(f"{op} {a}, {b.name}", "i1" if "cmp" in op else a.kind, a.width)

    return method


class Value:
    """A register or a literal: `width` lanes of the type `kind`, defined in `block`."""

    __slots__ = ("block", "kind", "name", "negates", "number", "width")

    def __init__(
        self, name: str, kind: str, width: int, block: InstructionBlock, number: float | None = None
    ) -> None:
        self.name, self.kind, self.width, self.block, self.number = name, kind, width, block, number
        self.negates: Value | None = None

    def __str__(self) -> str:
        return f"{type_of(self.kind, self.width)} {self.name}"

    __add__ = __radd__ = _binary("fadd contract", "add")
    __mul__ = __rmul__ = _binary("fmul contract", "mul")
    __sub__, __rsub__ = _binary("fsub contract", "sub"), _binary("fsub contract", "sub", True)
    __truediv__, __rtruediv__ = _binary("fdiv", "sdiv"), _binary("fdiv", "sdiv", True)
    __and__, __or__, __xor__ = _binary("", "and"), _binary("", "or"), _binary("", "xor")
    __lshift__, __rshift__ = _binary("", "shl"), _binary("", "lshr")
    __lt__, __gt__ = _binary("fcmp olt", "icmp slt"), _binary("fcmp ogt", "icmp sgt")
    __le__, __ge__ = _binary("fcmp ole", "icmp sle"), _binary("fcmp oge", "icmp sge")
    equals, differs = _binary("fcmp oeq", "icmp eq"), _binary("fcmp une", "icmp ne")

    def __neg__(self) -> Value:
        if self.negates is not None:
            return self.negates
        result = self.block.compute(f"fneg {self}", self.kind, self.width)
        result.negates = self
        return result

    def __abs__(self) -> Value:
        return (self.negates or self).intrinsic("fabs")

    def intrinsic(self, name: str) -> Value:
        """One of LLVM's own functions of a float."""
        suffix = "f64" if self.width == 1 else f"v{self.width}f64"
        return call(self.block.function.declare(f"llvm.{name}.{suffix}", self.type, 1), self)

    @property
    def type(self) -> str:
        return type_of(self.kind, self.width)

    def cast(self, op: str, kind: str) -> Value:
        return self.block.compute(f"{op} {self} to {type_of(kind, self.width)}", kind, self.width)

    def bits(self) -> Value:
        """A float's bits as an integer, or the reverse."""
        return self.cast("bitcast", "i64" if self.kind == "double" else "double")

    def splat(self, width: int) -> Value:
        """A scalar repeated in every lane."""
        if width == self.width:
            return self
        if self.number is not None:
            return self.block.function.literal(self.number, self.kind, width)
        vector, compute = type_of(self.kind, width), self.block.compute
        first = compute(f"insertelement {vector} poison, {self}, i32 0", self.kind, width)
        spread = f"shufflevector {first}, {vector} poison, <{width} x i32> zeroinitializer"
        return compute(spread, self.kind, width)

    def lane(self, position: int) -> Value:
        if self.width == 1:
            return self
        return self.block.compute(f"extractelement {self}, i32 {position}", self.kind)

    def sum_of_lanes(self) -> Value:
        function = self.block.function
        name = f"llvm.vector.reduce.fadd.v{self.width}f64"
        function.declarations.add(f"declare double @{name}(double, {self.type})")
        return self.block.compute(f"call reassoc double @{name}(double -0.0, {self})", "double")

    def in_all_lanes(self) -> Value:
        """Whether a condition holds in every lane."""
        kind = f"i{self.width}"
        return self.block.compute(f"bitcast {self} to {kind}", kind).equals(-1)

    def offset(self, index: Value, kind: str = "double") -> Value:
        """The address of element `index` of the array at this address."""
        block = max(self.block, index.block, key=_depth)
        return block.compute(f"getelementptr {kind}, {self}, {index}", "ptr", index.width)

    def load(self, kind: str = "double", width: int = 1, changing: bool = False) -> Value:
        """Read memory. Unless it is `changing`, it is read once however often this is called."""
        read = self.block.perform if changing else self.block.compute
        return read(
            f"load {type_of(kind, width)}, {self}, align {4 if kind == 'i32' else 8}", kind, width
        )


def _depth(block: InstructionBlock) -> int:
    return block.depth


def _align(first: Value, second: Value | float) -> tuple[InstructionBlock, Value, Value]:
    if not isinstance(second, Value):
        return first.block, first, first.block.function.literal(second, first.kind, first.width)
    width = max(first.width, second.width)
    block = first.block if first.block.depth >= second.block.depth else second.block
    return block, first.splat(width), second.splat(width)


def select(condition: Value, yes: Value | float, no: Value | float) -> Value:
    """`yes` in the lanes where the condition holds, else `no`."""
    kind = next((x.kind for x in (yes, no) if isinstance(x, Value)), "double")
    literal = condition.block.function.literal
    values = [x if isinstance(x, Value) else literal(x, kind) for x in (condition, yes, no)]
    width = max(x.width for x in values)
    block = max((x.block for x in values), key=_depth)
    operands = ", ".join(str(x.splat(width)) for x in values)
    return block.compute(f"select {operands}", kind, width)


def call(target: str, *args: Value, extra: str = "") -> Value:
    """Call a function of floats that has no side effect."""
    width = max(arg.width for arg in args)
    block = max((arg.block for arg in args), key=_depth)
    listed = ", ".join(str(arg.splat(width)) for arg in args)
    return block.compute(
        f"call {type_of('double', width)} {target}({listed}{extra})", "double", width
    )


def from_lanes(lanes: Sequence[Value]) -> Value:
    """The vector of some scalars."""
    if len(lanes) == 1:
        return lanes[0]
    block, kind = max((lane.block for lane in lanes), key=_depth), lanes[0].kind
    vector = Value("poison", kind, len(lanes), block)
    for position, lane in enumerate(lanes):
        vector = block.compute(f"insertelement {vector}, {lane}, i32 {position}", kind, len(lanes))
    return vector


def lane_numbers(function: Function, width: int) -> Value:
    """The vector 0, 1, 2, ..."""
    lanes = ", ".join(f"i64 {lane}" for lane in range(width))
    return Value(f"<{lanes}>", "i64", width, function.body)


def at_address(address: int) -> str:
    """The call target for machine code at a known address."""
    return f"inttoptr (i64 {address} to ptr)"


class Loop:
    """The body of a counted loop, and the values that it carries from one pass to the next.

    It ends early after a pass in which the condition `ends_when` holds, if one is set.
    """

    def __init__(self, function: Function, depth: int) -> None:
        self.block = InstructionBlock(function, depth)
        self.block.label = function.fresh("loop")
        self.carried: list[tuple[Value, Value]] = []
        self.next: dict[Value, Value] = {}
        self.ends_when: Value | None = None
        self.counter = self.carry(function.literal(0, "i64"))

    def carry(self, start: Value) -> Value:
        """A value that begins as `start`. Set `next[value]` to what it is in the next pass."""
        value = Value(self.block.function.fresh("%c"), start.kind, start.width, self.block)
        self.carried.append((value, start))
        return value


class Function:
    """An IR module that defines one function, named `run`."""

    def __init__(self, parameters: Sequence[tuple[str, int]]) -> None:
        self.count = 0
        self.body = InstructionBlock(self, 0)
        self.declarations: set[str] = set()
        self.parameters = [
            Value(self.fresh("%a"), *parameter, self.body) for parameter in parameters
        ]

    def fresh(self, prefix: str) -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def literal(self, number: float, kind: str = "double", width: int = 1) -> Value:
        text = f"0x{struct.pack('>d', number).hex()}" if kind == "double" else str(int(number))
        name = text if width == 1 else f"splat ({kind} {text})"
        return Value(name, kind, width, self.body, number)

    def declare(self, name: str, operand_type: str, count: int) -> str:
        """Declare an outside function of floats, and return its call target."""
        self.declarations.add(
            f"declare {operand_type} @{name}({', '.join([operand_type] * count)})"
        )
        return f"@{name}"

    def fill(self, pointer: Value, byte: int, size: Value) -> None:
        """Set `size` bytes."""
        self.declarations.add("declare ptr @memset(ptr, i32, i64)")
        self.body.perform(f"call ptr @memset({pointer}, i32 {byte}, {size})", "ptr")

    def copy(self, target: Value, source: Value, size: Value) -> None:
        """Copy `size` bytes."""
        self.declarations.add("declare ptr @memcpy(ptr, ptr, i64)")
        self.body.perform(f"call ptr @memcpy({target}, {source}, {size})", "ptr")

    def return_if(self, condition: Value, result: Value) -> None:
        """Leave early if the condition holds in every lane."""
        everywhere = condition.in_all_lanes()
        leave, stay = self.fresh("leave"), self.fresh("stay")
        self.body.label = stay
        self.body.lines += [
            f"br {everywhere}, label %{leave}, label %{stay}",
            f"{leave}:\nret {result}\n{stay}:",
        ]

    @contextmanager
    def loop(self, end: Value, stride: int = 1, within: Loop | None = None) -> Iterator[Loop]:
        """A loop whose counter goes from 0 to `end`, which must be positive."""
        outer = within.block if within else self.body
        loop = Loop(self, outer.depth + 1)
        inside = loop.block.label
        yield loop
        loop.next[loop.counter] = loop.counter + stride
        again = loop.next[loop.counter] < end
        if loop.ends_when is not None:
            again = again & (loop.ends_when ^ 1)
        before, outer.label = outer.label, self.fresh("after")
        outer.lines.append(f"br label %{inside}\n{inside}:")
        outer.lines += [
            f"{now.name} = phi {now.type} [{start.name}, %{before}], "
            f"[{loop.next[now].name}, %{loop.block.label}]"
            for now, start in loop.carried
        ]
        outer.lines += loop.block.lines
        outer.lines.append(f"br {again}, label %{inside}, label %{outer.label}\n{outer.label}:")

    def outside(self, value: Value, within: Loop | None = None) -> Value:
        """A value from the last pass of a finished loop."""
        return Value(value.name, value.kind, value.width, within.block if within else self.body)

    def definition(self, name: str, result: Value | None = None) -> str:
        """The text of the function."""
        parameters = ", ".join(map(str, self.parameters))
        head = f"define {result.type if result else 'void'} @{name}({parameters}) nounwind {{"
        return "\n".join([head, "entry:", *self.body.lines, f"ret {result or 'void'}\n}}"])

    def finish(self, result: Value | None = None) -> str:
        """The text of the module."""
        return "\n".join([*sorted(self.declarations), self.definition("run", result)])


def module_of(functions: Sequence[Function]) -> str:
    """The text of a module of several functions. Its `run(table)` lists their addresses."""
    lister = Function([("ptr", 1)])
    definitions = []
    for number, function in enumerate(functions):
        definitions.append(function.definition(f"part{number}"))
        entry = lister.parameters[0].offset(lister.literal(number, "i64"), "i64")
        lister.body.store(Value(f"@part{number}", "ptr", 1, lister.body), entry)
        lister.declarations |= function.declarations
    return "\n".join([lister.finish(), *definitions])
