"""`car(W, gr=area)`: effects of areas that resemble those of their neighbours.

"icar" is the intrinsic autoregression u, with an sd given the neighbours. "bym2" is
sd (√rho u + √(1 - rho) v), where u is scaled to a typical variance of 1 and v is independent
(Riebler, Sørbye, Simpson and Rue 2016).
"""

import numpy as np

from posteriori.distributions import POSITIVE, Beta, Interval, Normal
from posteriori.distributions.structured import Structure, StructuredNormal
from posteriori.errors import DataError, ModelError, listed
from posteriori.formula.design.factors import grouping_name
from posteriori.formula.design.matrix_labels import Matched, matched
from posteriori.formula.design.memory import VariableOf
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.terms.called import CalledTerm
from posteriori.formula.terms.context import Context
from posteriori.formula.terms.kinship import sd_in_units_of
from posteriori.graph import Node, Operand
from posteriori.graph.labels import with_labels
from posteriori.graph.structure import take
from posteriori.notes import Topic

# Islands that a note names
_LISTED = 5


class AreaTerm(CalledTerm):
    """An effect for each area of the graph, whether or not it has rows."""

    signature = "M gr? type?"
    value_arguments = ()
    label_arguments = ("gr",)
    matrix_arguments = ("M",)

    @property
    def grouping(self) -> str | None:
        return grouping_name(self.labels[0]) if self.labels else None

    @property
    def is_bym2(self) -> bool:
        """Whether independent effects stand beside the autoregression."""
        return self.choice("type", ("icar", "bym2")) == "bym2"

    def check(self) -> None:
        if len(self.labels) != 1:
            raise ModelError(f"{self.text} needs the column of the areas, as in car(W, gr=area).")
        if "type" not in self.given:
            raise ModelError(
                f"Without type=, brms takes {self.text} for a proper autoregression, which is not "
                'supported. Add type="bym2", or type="icar" for the spatial part alone.'
            )
        self.choice("type", ("icar", "bym2"))

    def parameters(
        self, response: Response, variable_of: VariableOf | None = None
    ) -> list[Parameter]:
        column = (self.as_short_column(),)
        rho = Parameter("other", response, column, symbol="rho")
        return [Parameter("sd", response, column), *([rho] if self.is_bym2 else [])]

    def derived(self, response: Response, variable_of: VariableOf | None = None) -> list[Parameter]:
        return [Parameter("effects", response, (self.as_short_column(),))]

    def declare(self, context: Context) -> Operand:
        name = self.given["M"].name
        areas = matched(name, self.labels[0], context.rows)
        structure = Structure.from_graph(
            areas.values, self.is_bym2, f"The graph {name!r}", areas.labels.levels
        )
        _note_islands(name, areas, context)
        (title,) = (effects.name for effects in self.derived(context.response))
        sd_parameter, *rho_parameter = self.parameters(context.response)
        if self.is_bym2:
            sd, rho = context.declare_sd(sd_parameter), _declare_share(rho_parameter[0], context)
            spatial = StructuredNormal(structure, sd * np.sqrt(rho))
            declare = context.priors.declare_hidden
            parts = [
                declare(f"the spatial part of {title}", spatial, areas.labels),
                declare(f"the rest of {title}", Normal(0, sd * np.sqrt(1 - rho)), areas.labels),
            ]
            context.priors.builder.record(title, parts[0] + parts[1])
        else:
            unit = sd_in_units_of(structure, title, context)
            prior = context.sd_prior(sd_parameter.name, context.priors.find(sd_parameter), unit)
            spatial = StructuredNormal(
                structure, context.priors.declare(sd_parameter.name, prior, POSITIVE)
            )
            parts = [context.priors.builder.declare(title, spatial, areas.labels)]
        return sum(with_labels(take(part, areas.codes), [None]) for part in parts)


def _declare_share(rho: Parameter, context: Context) -> Node | float:
    """The spatial share of the variance. All shares are equally probable by default."""
    stated = context.priors.find(rho)
    prior = Beta(1, 1) if stated is None else stated
    return context.priors.declare(rho.name, prior, Interval(0.0, 1.0, strict=True))


def _note_islands(name: str, areas: Matched, context: Context) -> None:
    neighbours = (areas.values != 0).sum(axis=1) - (areas.values.diagonal() != 0)
    if not neighbours.any():
        raise DataError(f"In the graph {name!r}, no area has a neighbour.")
    if islands := areas.labels.levels[neighbours == 0].tolist():
        context.note(
            f"Areas without a neighbour in {name} have independent effects: "
            f"{listed(map(repr, islands), _LISTED)}.",
            Topic.READING,
        )
