"""Writing the IR for a schedule: scalar code between fused vector loops."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from posteriori.codegen import small_matrices
from posteriori.codegen.callbacks import INSTRUCTIONS_PER_CALLBACK, ExternalCall
from posteriori.codegen.instructions import as_number, instructions
from posteriori.codegen.ir import Function, Loop, Value, from_lanes, lane_numbers, select
from posteriori.codegen.lapack import dense_call
from posteriori.codegen.memory import SCRATCH, ZEROED, MemoryLayout, Place
from posteriori.codegen.routines import scipy_routine
from posteriori.codegen.scattering import scatter_add, scatter_table
from posteriori.codegen.schedule import Pass, Task, in_memory, source
from posteriori.graph import Node
from posteriori.graph.external import cost_of
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.structure import run_start

# Numbers that belong to formulas. Any other may come from data, and is read from a slot.
_LITERALS = frozenset({0.0, 1.0, -1.0, 0.5, -0.5, 2.0, math.inf, -math.inf})
# From this length, a loop runs often enough to repay compiling exp and log into it.
INLINE_FROM = 400


class Emitter:
    """Writes `double run(x, out, slots)`, which returns one result and writes another to `out`."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.function = Function([("ptr", 1)] * 3)
        self.layout = MemoryLayout()
        self.places: dict[Any, Place] = {}
        self.scalars: dict[Node, Value] = {}
        # Instructions run per call: in our loops, and (roughly) in precompiled routines.
        self.work = self.external = 0
        self.callbacks: list[ExternalCall] = []
        self.errors: list[BaseException] = []  # that they meet when the code runs

    def write(self, steps: Sequence[Pass | Task], x: Node, result: Node, array: Node | None) -> str:
        """The module's text."""
        given, out, _ = self.function.parameters
        zeroed_size = self.layout.slot(0)
        self.function.fill(self._pointer(Place(ZEROED, 0)), 0, self._read(zeroed_size, "i64"))
        self.function.copy(self._address(x), given, self._integer(8 * x.size))
        for step in steps:
            if isinstance(step, Pass):
                self._pass(step)
            elif step.kind != "call":
                self._single(step)
            elif step.node.op == "scan":
                self._scan(step.node)
            elif step.node.op == "external":
                self._call_back(step.node)
            elif step.node.op == "by_row":
                self._by_row(step.node)
            else:
                self._dense(step.node)
        if array is not None:
            self.function.copy(out, self._address(array), self._integer(8 * array.size))
        returned = as_number(self._scalar(result))
        self.layout.slots[zeroed_size] = self.layout.sizes[ZEROED]
        self.layout.finish()
        return self.function.finish(returned)

    def _read(self, slot: int, kind: str) -> Value:
        return self.function.parameters[2].offset(self.function.literal(slot, "i64")).load(kind)

    def _integer(self, number: int) -> Value:
        return self._read(self.layout.slot(number), "i64")

    def _pointer(self, place: Place) -> Value:
        return self._read(self.layout.pointer(place), "ptr")

    def place(self, node: Node) -> Place:
        """Where the node's elements are kept."""
        node = source(node)
        key = (node.args[0], node.value) if node.op == "output" else node
        if key not in self.places:
            if node.op == "constant":
                self.places[key] = self.layout.share(node.value)
            elif node.op == "take" and in_memory(node):
                self.places[key] = self.place(node.args[0]).element(int(node.value.flat[0]))
            else:
                area = ZEROED if node.op == "scatter" else SCRATCH
                self.places[key] = self.layout.reserve(area, 8 * node.size)
        return self.places[key]

    def _address(self, node: Node) -> Value:
        return self._pointer(self.place(node))

    def _element(self, node: Node, position: int) -> Value:
        """The address of one element. Early ones, such as parameters, are not worth a slot."""
        if position < 64:
            return self._address(node).offset(self.function.literal(position, "i64"))
        return self._pointer(self.place(node).element(position))

    def _scalar(self, wanted: Node, known: dict[Node, Value] | None = None) -> Value:
        known = self.scalars if known is None else known
        stack = [wanted]
        while stack:
            node = stack[-1]
            computed = node.op in PRIMITIVES or (
                node.op in ("reshape", "take", "sum") and node.args[0].size == 1
            )
            if node in known:
                stack.pop()
            elif not computed:
                known[node] = self._leaf(node)
            elif missing := [arg for arg in node.args if arg not in known]:
                stack += missing
            elif node.op in PRIMITIVES:
                known[node] = instructions(node.op, [known[arg] for arg in node.args], False)
            else:
                known[node] = known[node.args[0]]
        return known[wanted]

    def _leaf(self, node: Node) -> Value:
        if node.op == "constant":
            number = node.value.item()
            if number in _LITERALS:
                return self.function.literal(number)
            return self._read(self.layout.slot(node.value.view(np.int64).item()), "double")
        if node.op == "take":
            return self._element(node.args[0], node.value.item()).load()
        return self._address(node).load()

    def _single(self, task: Task) -> None:
        """A task that needs no loop of ours."""
        body = self.function.body
        if task.kind == "store":
            body.store(as_number(self._scalar(task.node)), self._address(task.node))
        elif task.kind == "place" and task.input.size == 1:
            target = self._element(task.node, task.node.value[task.piece].item())
            body.store(target.load(changing=True) + as_number(self._scalar(task.input)), target)
        elif task.kind == "place":
            targets = self._checked(task.node.value[task.piece], task.node)
            entries, slices = scatter_table(targets, spare=task.node.size)  # in the padding
            addresses = self._address(task.node), self._address(task.input)
            table = self._pointer(self.layout.share(entries))
            body.call(scatter_add(), *addresses, table, self._integer(slices))
            self.external += 2 * entries.size + 20 * slices

    def _pass(self, step: Pass) -> None:
        function, width = self.function, self.width
        length = self._integer(step.length)
        totals = {}
        with function.loop(length, width) as loop:
            known: dict[Node, Value] = {}

            def vector(node: Node) -> Value:
                node = source(node)
                if node.size == 1:
                    return self._scalar(node)
                if node not in known:
                    known[node] = self._address(node).offset(loop.counter).load("double", width)
                return known[node]

            for node in step.streams:
                if node.op in PRIMITIVES:
                    args = [vector(arg) for arg in node.args]
                    known[node] = instructions(node.op, args, step.length >= INLINE_FROM)
                elif node.args[0].size == 1:
                    known[node] = vector(node.args[0])
                else:
                    known[node] = self._gather(node, loop)
            for task in step.tasks:
                value = as_number(vector(task.input)).splat(width)
                if task.kind == "store":
                    loop.block.store(value, self._address(task.node).offset(loop.counter))
                    continue
                inside = lane_numbers(function, width) < length - loop.counter
                if task.kind == "sum":
                    total = loop.carry(function.literal(0.0, "double", width))
                    totals[task.node] = loop.next[total] = select(inside, total + value, total)
                else:
                    start = self._element(task.node, run_start(task.node.value[task.piece]) or 0)
                    target = start.offset(loop.counter)
                    before = target.load("double", width, changing=True)
                    loop.block.store(select(inside, before + value, before), target)
        self.work += len(loop.block.lines) * -(-step.length // width)
        for node, total in totals.items():
            self.scalars[node] = function.outside(total).sum_of_lanes()

    def _gather(self, node: Node, loop: Loop) -> Value:
        positions = self._checked(node.value, node.args[0]).astype(np.int32)
        table = self._pointer(self.layout.share(positions)).offset(loop.counter, "i32")
        values, literal = self._address(node.args[0]), self.function.literal
        lanes = (
            table.offset(literal(lane, "i64"), "i32").load("i32") for lane in range(self.width)
        )
        return from_lanes([values.offset(index).load() for index in lanes])

    @staticmethod
    def _checked(positions: np.ndarray, array: Node) -> np.ndarray:
        """Compiled code checks no bounds, so every table of positions passes here."""
        if positions.min() < 0 or positions.max() >= min(array.size, 2**31):
            raise IndexError(f"a position lies outside an array of {array.size} elements")
        return positions.ravel()

    def _scan(self, node: Node) -> None:
        body, count = node.value, len(node.value.states)
        length = self._integer(body.steps)
        with self.function.loop(length) as loop:
            step = length - 1 - loop.counter if body.reverse else loop.counter
            known = {}
            for position, (state, start) in enumerate(zip(body.states, node.args, strict=False)):
                known[state] = loop.carry(as_number(self._scalar(start)))
                history = Node("output", (node,), (body.steps,), position)
                loop.block.store(known[state], self._address(history).offset(step))
            for own, arg in zip(body.operands, node.args[count:], strict=True):
                stepped = arg.size > 1
                known[own] = (
                    self._address(arg).offset(step).load() if stepped else self._scalar(arg)
                )
            for state, update in zip(body.states, body.updates, strict=True):
                loop.next[known[state]] = as_number(self._scalar(update, known))
        self.work += 2 * len(loop.block.lines) * body.steps  # each step waits for the last

    def _call_back(self, node: Node) -> None:
        self.callbacks.append(callback := ExternalCall(node, self.errors))
        routine = self._read(self.layout.slot(callback.address), "ptr")
        self.function.body.call(routine.name, self._address(node.args[0]), self._address(node))
        self.external += cost_of(node) + INSTRUCTIONS_PER_CALLBACK

    def _by_row(self, node: Node) -> None:
        call = node.value.call_for([arg.size for arg in node.args], [1] * len(node.args))
        self.layout.kept.append(call.code)
        inputs = self._pointer(self.layout.reserve(SCRATCH, 8 * len(node.args)))
        for place, arg in enumerate(node.args):
            entry = inputs.offset(self.function.literal(place, "i64"))
            self.function.body.store(self._address(arg), entry)
        fixed = (self._pointer(self.layout.share(x)) for x in (call.counts, call.settings))
        work = self._pointer(self.layout.reserve(SCRATCH, 8 * call.work))
        routine = self._read(self.layout.slot(call.address), "ptr")
        self.function.body.call(routine.name, *fixed, inputs, self._address(node), work)
        self.external += node.value.cost

    def _dense(self, node: Node) -> None:
        function, result = self.function, self._address(node)
        rows, columns = node.shape
        vectors = -(-columns // self.width)
        if node.op != "matmul":
            size = self._integer(8 * node.size)
            function.copy(result, self._address(node.args[-1]), size)
        is_small = rows <= small_matrices.MOST_ROWS and vectors <= small_matrices.MOST_VECTORS
        if node.op == "matmul":
            (a, b), (flip_a, flip_b) = node.args, node.value
            inner = b.size // columns
            is_small &= inner <= small_matrices.MOST_ROWS and (inner == 1 or not flip_b)
            is_small &= columns > 1
        failed = None  # only a Cholesky factorisation can fail
        if not is_small:
            failed = self._lapack(node)
        elif node.op == "matmul":
            strides = (1, rows) if flip_a else (inner, 1)
            sizes = map(self._integer, (rows, inner, columns, *strides))
            routine = small_matrices.product_routine(self.width, vectors)
            function.body.call(routine, self._address(a), self._address(b), result, *sizes)
        elif node.op == "solve":
            routine = small_matrices.solve_routine(self.width, vectors, node.value)
            factor = self._address(node.args[0])
            function.body.call(routine, factor, self._integer(rows), result, self._integer(columns))
        else:
            routine = small_matrices.cholesky_routine(self.width, vectors)
            scratch = self._pointer(self.layout.reserve(SCRATCH, 8 * node.size))
            function.body.call(routine, result, self._integer(rows), scratch)
            failed = (
                self._pointer(self.place(node).element(node.size - 1)).load(changing=True) > 0.0
            ) ^ 1
        if failed is not None:
            function.fill(result, -1, select(failed, size, 0))  # all bits set: NaN
        self.external += node.size * node.args[0].size // len(node) // 4 + 300

    def _lapack(self, node: Node) -> Value | None:
        """Returns whether a Cholesky factorisation failed."""
        name, args = dense_call(node, [self.place(arg) for arg in node.args], self.place(node))
        pointers = [self._pointer(self._by_reference(arg)) for arg in args]
        if node.op != "cholesky":
            self.function.body.call(scipy_routine("linalg.cython_blas", name), *pointers)
            return None
        status = self._pointer(self.layout.reserve(SCRATCH, 4))
        self.function.body.call(scipy_routine("linalg.cython_lapack", name), *pointers, status)
        return status.load("i32").differs(0)

    def _by_reference(self, arg: Place | str | float) -> Place:
        if isinstance(arg, Place):
            return arg
        kind = {str: "S1", float: np.float64}.get(type(arg), np.int32)
        return self.layout.share(np.array([arg], dtype=kind))  # type: ignore[call-overload]
