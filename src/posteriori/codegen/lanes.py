"""Writing routines that take several points at once, one in each lane of a vector."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from posteriori.codegen.ir import Function, InstructionBlock, Loop, Value

# Points that are computed together. Two AVX registers hide each other's latency.
LANES = 8
# SplitMix64 (Steele, Lea and Flood 2014): the increment, and each round's shift and multiplier
_INCREMENT = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_BITS_OF_ONE = 1023 << 52


class Code:
    """A function that is being written. Memory is read and written in the innermost open loop."""

    def __init__(self, kinds: Sequence[str], slots: int) -> None:
        self.function = Function([(kind, 1) for kind in kinds])
        self._slots = self.function.parameters[slots]
        self._loops: list[Loop] = []

    @property
    def block(self) -> InstructionBlock:
        """Where the next instruction with an effect goes."""
        return self._loops[-1].block if self._loops else self.function.body

    @contextmanager
    def loop(self, count: Value | int) -> Iterator[Loop]:
        """A loop within the open ones, which runs at least once."""
        within = self._loops[-1] if self._loops else None
        with self.function.loop(self.integer(count), within=within) as loop:
            self._loops.append(loop)
            yield loop
            self._loops.pop()

    def last(self, loop: Loop, carried: Value) -> Value:
        """What a carried value has become when its loop has ended."""
        return self.function.outside(loop.next[carried], self._loops[-1] if self._loops else None)

    def integer(self, number: Value | int) -> Value:
        """The number as a register."""
        return number if isinstance(number, Value) else self.function.literal(number, "i64")

    def vector(self, number: float, kind: str = "double") -> Value:
        """The number in every lane."""
        return self.function.literal(number, kind, LANES)

    def slot(self, number: int, kind: str = "ptr") -> Value:
        """An entry of the table of addresses and sizes that the function is given."""
        return self.element(self._slots, number, kind)

    def element(self, array: Value, index: Value | int, kind: str = "double") -> Value:
        """A scalar from an array that does not change."""
        found = array.offset(self.integer(index), kind).load(kind)
        return found.cast("sext", "i64") if kind == "i32" else found

    def read(self, array: Value, index: Value | int, kind: str = "double") -> Value:
        """The vector at that place in an array of vectors."""
        address = array.offset(self.integer(index * LANES))
        return self.block.perform(f"load <{LANES} x {kind}>, {address}, align 8", kind, LANES)

    def write(self, array: Value, index: Value | int, value: Value) -> None:
        """Set the vector at that place."""
        self.block.store(value.splat(LANES), array.offset(self.integer(index * LANES)))

    def add(self, array: Value, index: Value | int, value: Value) -> None:
        """Add to the vector at that place."""
        self.write(array, index, self.read(array, index) + value)


def uniforms_from(state: Value, count: int) -> tuple[list[Value], Value]:
    """Numbers strictly between 0 and 1, and the state after them."""
    uniforms = []
    for _ in range(count):
        bits = state = state + _INCREMENT
        for shift, multiplier in _ROUNDS:
            bits = (bits ^ (bits >> shift)) * multiplier
        uniforms.append(((bits >> 12) | (_BITS_OF_ONE | 1)).bits() - 1.0)
    return uniforms, state


def advanced(state: Value, count: Value) -> Value:
    """The state after so many uniform numbers."""
    return state + count * _INCREMENT
