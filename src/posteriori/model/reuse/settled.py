"""`Settled`: a model function with its first run, and the check that it still gives that model."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from posteriori.errors import ModelError, listed
from posteriori.graph import Node, Tensor
from posteriori.model.columns import Memory
from posteriori.model.comparisons import changed_units
from posteriori.model.reuse.comparing import checksums, own_densities
from posteriori.model.reuse.holding import HeldFunction
from posteriori.model.reuse.proof import OpaqueTrace, RowProof, prove, without_rows
from posteriori.model.tracing import Run, Trace


class Settled:
    """What a fit shares with all its updates: the function as it was, and what is known of it."""

    def __init__(self, held: HeldFunction, first: Run) -> None:
        self.held, self.first = held, first
        self._own_densities = own_densities(first.trace)
        # A proof for each set of arguments that has had a value per row
        self._proofs: dict[frozenset[str], RowProof] = {}
        # A proof notes each value that the rows meet, so it is taken before any can change.
        if held.unheld:
            self.proof(first)

    def __getstate__(self) -> dict[str, object]:
        self.proof(self.first)  # a pickle holds less of what the function reads
        return vars(self)

    def run(
        self,
        data: Mapping[str, Tensor],
        memory: Memory,
        predicting: bool,
        placeholders: dict[Node, np.ndarray] | None = None,
    ) -> Trace:
        """The trace of the held function on some data."""
        if memory.earlier is not None:
            memory.changed_units = changed_units(data, self.first.data)
        trace = Trace(memory, predicting, placeholders)
        trace.run(self.held.fresh(), data)
        return trace

    @cached_property
    def outcomes(self) -> frozenset[str]:
        """The arguments that the observed values were computed from."""
        return frozenset().union(*(observed.columns for observed in self.first.trace.all_rows))

    @cached_property
    def row_arguments(self) -> frozenset[str]:
        """The arguments with a value per observed row. An observed scalar is a row of its own."""
        lengths = self._lengths(self.first)
        return frozenset(name for name, x in self.first.data.items() if x.shape[:1] in lengths)

    def columns(self, run: Run) -> frozenset[str]:
        """The arguments that have an axis of rows in this run, as single values may by now."""
        lengths = self._lengths(run) - {()}
        return frozenset(
            name
            for name, values in run.data.items()
            if values.shape[:1] in lengths
            and (name in self.row_arguments or not np.ndim(self.first.data.get(name, 0)))
        )

    def _lengths(self, run: Run) -> set[tuple[int, ...]]:
        if self.outcomes:
            return {run.data[name].shape[:1] for name in self.outcomes}
        # The outcome has been through np.asarray or pandas, and has lost its name.
        return {observed.batch_shape[:1] for observed in run.trace.all_rows} - {()}

    def proof(self, run: Run) -> RowProof:
        """Whether the function treats the rows of this run, and any others, one by one."""
        columns = self.columns(run)
        if not all(len(run.data[name]) for name in columns):
            return RowProof.failed("data that have no rows", run.trace)
        if columns in self._proofs:
            return self._proofs[columns]
        if columns:
            self._proofs[columns] = prove(self.held, run, columns)
        else:
            self._proofs[columns] = without_rows(self.held, run, self.outcomes)
        return self._proofs[columns]

    def require_unchanged(self, latest: Run) -> None:
        """Refuse a function that no longer gives the model that was fitted."""
        self.require_same_densities()
        held = self.held
        is_sealed = not held.unheld and (held.was_confirmed or not held.was_pickled)
        # A proof includes a comparison with the fitted model.
        if is_sealed and (held.was_confirmed or self.proof(latest).holds):
            return
        repeats = self._repeats_a_proof()
        if repeats and held.was_confirmed:
            return
        if (difference := self._difference()) is not None:
            raise self._changed(difference)
        if repeats is False:
            raise self._changed("it would treat other rows otherwise")
        held.was_confirmed = True

    def require_same_densities(self) -> None:
        """Refuse a distribution class of the user's that no longer computes what it did."""
        now = own_densities(self.first.trace) if self._own_densities else {}
        for name in (name for name in now if now[name] != self._own_densities[name]):
            raise ModelError(
                f"The distribution of {name!r} is no longer the one that was fitted: something "
                "that its class reads from outside has changed. Restore that, or fit again. Pass "
                "such values to the distribution as parameters."
            )

    def _repeats_a_proof(self) -> bool | None:
        """Whether the function does to opaque columns exactly what it did; None without a proof."""
        for proof in self._proofs.values():
            if proof.witness is not None:
                again = OpaqueTrace(self.held, proof.witness)
                return not again.ledger.escape and again.checksum() == proof.checksum
        return None

    def _difference(self) -> str | None:
        """How the model of the first data now differs from what it was."""
        first = self.first
        try:
            again = self.run(first.data, Memory(first.memory), first.trace.builder.predicting)
        except Exception as error:
            return f"it now fails on the fitted rows ({error})"
        was, now = checksums(first.trace), checksums(again)
        return next(
            (f"{part} differs" for part in was | now if was.get(part) != now.get(part)), None
        )

    def _changed(self, difference: str) -> ModelError:
        if self.held.unheld:
            names = listed(map(repr, self.held.unheld))
            cause = f"It reads {names} from outside, of which the fit could keep no copy."
        else:
            cause = "Its code, or something that it reads from outside, has changed since the fit."
        return ModelError(
            f"The model function no longer gives the model that was fitted: {difference}. {cause} "
            "Restore what has changed, or fit again. Pass such values in with the data, and draw "
            "random numbers from np.random.default_rng(seed)."
        )
