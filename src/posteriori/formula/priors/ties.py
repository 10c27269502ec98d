"""Group effects that `(x | p | g)` ties together, across the formulas of one model.

Each formula is assembled by itself, with a placeholder for its tied effects. Once all are, each
tie is declared as one vector of correlated effects per label, and takes the placeholders' place.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from posteriori.data import encode
from posteriori.distributions import (
    LKJ,
    POSITIVE,
    Distribution,
    HalfNormal,
    Interval,
    MultivariateNormal,
    Normal,
)
from posteriori.errors import ModelError
from posteriori.formula.design.columns import DesignColumn, Piece
from posteriori.formula.design.memory import Variable
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.parameters import Kind, Parameter
from posteriori.formula.priors.declaring import Priors
from posteriori.formula.priors.text import Prior
from posteriori.graph import Node, Operand, as_node
from posteriori.graph.labels import with_labels
from posteriori.graph.structure import take
from posteriori.model import Labels

# LKJ's shape by default, which mildly doubts correlations near -1 and 1
_DEFAULT_ETA = 2.0


class Correlations(NamedTuple):
    """A correlation matrix, which takes the prior, and its `pairs`, which are reported."""

    matrix: Parameter
    pairs: dict[tuple[int, int], Parameter]

    def declare(self, stated: Prior | None, priors: Priors) -> Operand:
        """The matrix, under an LKJ prior or with one correlation for all pairs."""
        name, size = self.matrix.name, len(self.matrix.design_columns)
        if stated is None or isinstance(stated, LKJ):
            # Only eta counts, so that one prior serves matrices of any size.
            prior = priors.shown[name] = LKJ(size, _DEFAULT_ETA if stated is None else stated.eta)
            matrix = priors.declare_hidden(name, prior)
            for (j, k), pair in self.pairs.items():
                priors.builder.record(pair.name, take(matrix, k * size + j))
            return matrix
        if size > 2 and isinstance(stated, Distribution):
            raise ModelError(f"{name!r} needs a number or a prior such as LKJ({size}, 2).")
        positive_definite = Interval(-1 / (size - 1), 1.0, strict=True)
        shared = priors.declare(name, stated, positive_definite)
        return np.eye(size) + (1 - np.eye(size)) * shared


def correlations_among(names: Sequence[str], kind: Kind, grouping: str | None) -> Correlations:
    """The correlations of quantities that belong to several formulas, and so are only named."""
    columns: list[DesignColumn] = [
        (Piece(Variable(Tree("text", name, (), name), "numbers")),) for name in names
    ]
    matrix = Parameter(kind, design_columns=tuple(columns), grouping=grouping)
    pairs = {
        (j, k): matrix._replace(design_columns=(columns[j], columns[k]))
        for j, k in combinations(range(len(names)), 2)
    }
    return Correlations(matrix, pairs)


class Tie(NamedTuple):
    """The `effects` that share one name between the bars."""

    effects: list[Parameter]

    @property
    def correlations(self) -> Correlations:
        """Such as `cor(y1_1,y2_1|g)`."""
        names = [effect._replace(grouping=None).name for effect in self.effects]
        return correlations_among(names, "cor", self.effects[0].grouping)


def ties_among(parameters: Iterable[Parameter]) -> list[Tie]:
    """The ties of some parameters. The `symbol` of tied effects is the name between the bars."""
    ties: dict[tuple[str, str | None], Tie] = {}
    for effect in (x for x in parameters if x.kind == "effects" and x.symbol):
        ties.setdefault((effect.symbol, effect.grouping), Tie([])).effects.append(effect)
    return list(ties.values())


def declare_ties(ties: Iterable[Tie], priors: Priors) -> dict[Node, Node]:
    """Declare the ties before all else, and give the expression of each placeholder."""
    unknowns = priors.builder.unknowns
    earlier = len(unknowns)
    expressions: dict[Node, Node] = {}
    for tie in ties:
        expressions |= _declare(tie, priors)
    unknowns[:] = [*unknowns[earlier:], *unknowns[:earlier]]  # the others' priors may read them
    return expressions


def _declare(tie: Tie, priors: Priors) -> dict[Node, Node]:
    """A model for predicting one outcome has no placeholders for the effects of the others."""
    placed = {k: priors.tied[x.name] for k, x in enumerate(tie.effects) if x.name in priors.tied}
    if not placed:
        return {}
    own_labels = [effect.labels for effect in placed.values()]
    levels = encode(np.concatenate([labels.levels for labels in own_labels]))[0]
    labels, size = Labels(own_labels[0].name, levels), len(tie.effects)

    sds = []
    for k, effect in enumerate(tie.effects):
        sd = effect._replace(kind="sd")
        prior = placed[k].sd_prior if k in placed else priors.find(sd)
        # A prediction takes the fitted draws of an sd, so any prior will do for it there.
        sds.append(priors.declare(sd.name, HalfNormal(1) if prior is None else prior, POSITIVE))
    correlations = tie.correlations
    joint_prior: Distribution = Normal(0, sds[0])
    if correlations.pairs:
        corr = correlations.declare(priors.find(correlations.matrix), priors)
        joint_prior = MultivariateNormal(np.zeros(size), sd=np.stack(sds), corr=corr)
    title = correlations.matrix._replace(kind="effects").name
    joint = priors.declare_hidden(title, joint_prior, labels)

    expressions = {}
    for k, own in placed.items():
        of_all_labels = take(joint, np.arange(len(labels)) * size + k)
        priors.builder.record(tie.effects[k].name, with_labels(of_all_labels, [labels]))
        places = encode(own.labels.levels, levels)[1]
        expressions[own.placeholder] = as_node(take(joint, places * size + k))
    return expressions
