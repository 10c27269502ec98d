"""`(x | gr(id, cov=A))`: group effects whose covariance is sd² times a known matrix."""

from dataclasses import replace

import numpy as np

from posteriori.arrays import IntArray
from posteriori.distributions.structured import Structure, StructuredNormal
from posteriori.errors import DataError, ModelError
from posteriori.formula.design.factors import grouping_name
from posteriori.formula.design.matrix_labels import matched, named_matrix
from posteriori.formula.notation.algebra import ONE, ZERO, GroupTerm
from posteriori.formula.notation.syntax import Tree, as_typed
from posteriori.formula.terms.context import Context
from posteriori.formula.terms.grouping_calls import GroupingCall
from posteriori.formula.terms.groups import GroupEffects
from posteriori.graph import Node, Operand, as_node, cholesky
from posteriori.graph.labels import with_labels
from posteriori.graph.structure import take
from posteriori.model import Labels


class KinshipTerm(GroupingCall):
    """brms's gr(). Without a matrix it is another spelling of a plain group term."""

    signature = "g by? cor? id? cov? prec? dist?"
    value_arguments = ()
    label_arguments = ("g",)
    matrix_arguments = ("cov", "prec")

    @property
    def grouping(self) -> str:
        return grouping_name(self.labels[0])

    @property
    def group_term(self) -> GroupTerm:
        """Beside other effects of the same labels, its names hold the matrix."""
        grouping = self.labels[0]
        if self.repeats_effects:
            text = f"gr({self.grouping}, {self._matrix_name})"
            grouping = (replace(self.call, text=text),)
        return GroupTerm(self.effects, grouping, self.has_correlations)

    @property
    def _matrix_name(self) -> str:
        return self.given.get("cov", self.given.get("prec", self.call)).name

    def as_plain_bar(self, bar: Tree) -> Tree | None:
        self.choice("dist", ("gaussian",))
        if "cov" in self.given or "prec" in self.given:
            return None
        before, kind = bar.args[0], "||" if self.given.get("cor") == ZERO else bar.kind
        if "by" in self.given:
            if before.bare != ONE or "id" in self.given:
                raise ModelError(f"In {bar.text}, by= is supported for an intercept alone.")
            by = self.given["by"].bare
            factor = by if by.kind == "call" else Tree("call", "C", (by,), f"C({as_typed(by)})")
            before, kind = Tree("+", None, (ZERO, factor), f"0 + {factor.text}"), "||"
        if "id" in self.given:
            tie = Tree("column", self.given["id"].name, (), self.given["id"].name)
            before = Tree("|", None, (before, tie), before.text)
        return replace(bar, kind=kind, args=(before, self.given["g"]))

    def check(self) -> None:
        if "cov" in self.given and "prec" in self.given:
            raise ModelError(f"In {self.text}, give cov= or prec=, not both.")
        if "by" in self.given or "id" in self.given:
            raise ModelError(f"In {self.text}, by= and id= are not supported beside a matrix.")

    def declare(self, context: Context) -> Operand:
        name = self._matrix_name
        if named_matrix(name, context.rows).is_of_pairs:
            raise DataError(f"{self.text} needs a square matrix, but {name!r} has two columns.")
        values, labels, codes = matched(name, self.labels[0], context.rows)
        make = Structure.from_covariance if "cov" in self.given else Structure.from_precision
        structure = make(values, name=f"The matrix {name!r}", labels=labels.levels)
        unit = sd_in_units_of(structure, f"{name} in {self.text}", context)
        in_units = replace(context, scale=context.scale.in_units_of(unit))
        return sum(_RelatedEffects(self.group_term, in_units, structure, labels, codes).declare())


def sd_in_units_of(structure: Structure, name: str, context: Context) -> float:
    """The typical sd of an effect at an sd of 1, by which a default prior follows the matrix."""

    def typical_sd() -> float:
        return float(f"{np.exp(np.log(structure.variances).mean() / 2):.6g}")

    return context.rows.recall(f"the unit of {name}", typical_sd)


class _RelatedEffects(GroupEffects):
    """With several columns, the covariance is the Kronecker product of theirs and the matrix."""

    def __init__(
        self,
        term: GroupTerm,
        context: Context,
        structure: Structure,
        labels: Labels,
        codes: IntArray,
    ) -> None:
        super().__init__(term, context, (labels, codes))
        self.structure = structure

    def _independent(self) -> list[Node]:
        declare = self.priors.builder.declare
        return [
            declare(effect.name, StructuredNormal(self.structure, sd), self.labels)
            for effect, sd in zip(self.parameters.effects, self._declare_sds(), strict=True)
        ]

    def _with_covariance(self, sd: Operand, corr: Operand) -> list[Node]:
        """Each column's effects are a regression on what is new in those before it."""
        factor = as_node(np.reshape(sd, (-1, 1)) * cholesky(corr))
        innovations: list[Node] = []
        effects = []
        for k in range(self.size):
            prior = StructuredNormal(self.structure, take(factor, k * self.size + k))
            effect = own = self.priors.declare_hidden(f"{self.title} {k + 1}", prior, self.labels)
            for j, earlier in enumerate(innovations):
                slope = take(factor, k * self.size + j) / take(factor, j * self.size + j)
                effect = effect + slope * earlier
            innovations.append(own)
            effects.append(with_labels(effect, [None]))
        return effects
