"""Calls that stand after a bar, and among them `(x | mm(a, b))` for rows of several members."""

from collections.abc import Container

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.data import Table, encode, with_columns
from posteriori.data.reading import label_array
from posteriori.errors import ModelError
from posteriori.formula.design.columns import layout_of
from posteriori.formula.design.memory import VariableOf
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.algebra import ZERO, GroupTerm
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.terms.called import CalledTerm
from posteriori.formula.terms.context import Context
from posteriori.formula.terms.groups import GroupEffects, GroupParameters
from posteriori.graph import Node, Operand
from posteriori.graph.labels import with_labels
from posteriori.graph.structure import take
from posteriori.model.labels import Members


class GroupingCall(CalledTerm):
    """A grouping that is written as a call. Its parameters are those of a plain group term."""

    stands_after_bar = True

    @property
    def group_term(self) -> GroupTerm:
        """The plain group term whose parameters it has."""
        raise NotImplementedError

    @property
    def has_correlations(self) -> bool:
        """Whether neither `||` nor brms's cor=FALSE rules them out."""
        return self.correlated and self.given.get("cor") != ZERO

    def parameters(self, response: Response, variable_of: VariableOf) -> list[Parameter]:
        return self._parameters(response, variable_of).with_priors

    def derived(self, response: Response, variable_of: VariableOf) -> list[Parameter]:
        return self._parameters(response, variable_of).derived

    def _parameters(self, response: Response, variable_of: VariableOf) -> GroupParameters:
        columns = layout_of(self.effects, variable_of).columns
        return GroupParameters(self.group_term, columns, response)


class MembersTerm(GroupingCall):
    """Each row takes a weighted mean of the effects of its members, who share one set of labels."""

    signature = "*members weights? scale? cor?"
    value_arguments = ("weights",)
    label_arguments = ("members",)

    def listed(self, name: str) -> list[Tree]:
        found = super().listed(name)
        return list(found[0].args) if len(found) == 1 and found[0].is_call("cbind") else found

    @property
    def grouping(self) -> str:
        return f"mm({', '.join(member.text for member in self.listed('members'))})"

    @property
    def group_term(self) -> GroupTerm:
        name = Tree("call", "mm", tuple(self.listed("members")), self.grouping)
        return GroupTerm(self.effects, (name,), self.has_correlations)

    def check(self) -> None:
        if len(self.labels) < 2 or any(len(member) > 1 for member in self.labels):
            raise ModelError(f"{self.text} needs a column for each member, as in mm(a, b).")
        if len(self.values) not in (0, len(self.labels)):
            raise ModelError(
                f"In {self.text}, weights= needs a column for each member, as in cbind(wa, wb)."
            )

    def with_harmless_gaps_filled(self, table: Table, read_once: Container[str]) -> Table:
        """A member of weight 0 needs no label, so it borrows that of another member of its row."""
        members = [member for (member,) in self.labels]
        if not table.rows or not self.values or any(x.kind != "column" for x in members):
            return table
        gaps = np.array([np.broadcast_to(table.missing(x.name), table.rows) for x in members])
        if not gaps.any():
            return table
        rows, filled = Rows(table, table.rows, {}), {}
        labels = np.array([rows.labels(member) for member in members], object)
        borrowed = labels[gaps.argmin(axis=0), np.arange(table.rows)]
        for member, weight, own, is_gap in zip(members, self.values, labels, gaps, strict=True):
            if member.name in read_once and is_gap.any():
                with np.errstate(all="ignore"):
                    is_absent = is_gap & (rows.evaluate(weight) == 0)
                filled[member.name] = np.where(is_absent, borrowed, own)
        return with_columns(table, filled)

    def declare(self, context: Context) -> Operand:
        rows = context.rows
        members = [rows.labels(member).tolist() for (member,) in self.labels]
        levels, codes = encode(label_array([label for own in members for label in own]))
        codes = codes.reshape(len(members), rows.count)
        weights = _merged(codes, self._weights(rows))
        labels = Members(self.grouping, levels)
        return sum(_SharedEffects(self.group_term, context, labels, codes, weights).declare())

    def _weights(self, rows: Rows) -> FloatArray:
        """Shaped (member, row). Each row's add up to 1, unless scale=FALSE."""
        if not self.values:
            return np.full((len(self.labels), rows.count), 1 / len(self.labels))
        weights = np.array([rows.numbers(tree) for tree in self.values])
        if self.given.get("scale") == ZERO:
            return weights
        for tree, own in zip(self.values, weights, strict=True):
            rows.require(tree.text, own, own >= 0, "weights from 0 up, or scale=FALSE")
        total = weights.sum(axis=0)
        rows.require(" + ".join(x.text for x in self.values), total, total > 0, "a weight above 0")
        return weights / total


def _merged(codes: IntArray, weights: FloatArray) -> FloatArray:
    """The weights, where a label that a row names again has all its weight in its first place."""
    merged = np.zeros(weights.shape)
    for own_codes, own_weights in zip(codes, weights, strict=True):
        merged[(codes == own_codes).argmax(axis=0), np.arange(len(own_codes))] += own_weights
    return merged


class _SharedEffects(GroupEffects):
    def __init__(
        self,
        term: GroupTerm,
        context: Context,
        labels: Members,
        codes: IntArray,
        weights: FloatArray,
    ) -> None:
        super().__init__(term, context, (labels, codes))
        self.weights = weights

    def _in_rows(self, effect: Node) -> Operand:
        members = zip(self.codes, self.weights, strict=True)
        return sum(weight * with_labels(take(effect, codes), [None]) for codes, weight in members)
