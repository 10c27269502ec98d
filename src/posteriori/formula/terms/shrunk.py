"""The coefficients of a formula that share a shrinkage prior, such as a horseshoe."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import Normal
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.priors.matching import StatedPriors
from posteriori.formula.terms.context import Context
from posteriori.graph import Operand
from posteriori.model.shrinkage import Regression, Shrinkage
from posteriori.notes import Topic


def shrinkage_parameters(parameters: Iterable[Parameter], stated: StatedPriors) -> list[Parameter]:
    """What is reported of the shrinkage priors of these parameters, such as a global scale."""
    of_response: dict[Response, dict[str, Shrinkage]] = defaultdict(dict)
    if any(isinstance(prior, Shrinkage) for prior in stated.priors.values()):
        for parameter in parameters:
            if isinstance(prior := stated.prior_of(parameter), Shrinkage):
                of_response[parameter.response][repr(prior)] = prior
    return [
        Parameter("other", response, symbol=prior.reported + _suffix(number))
        for response, priors in of_response.items()
        for number, prior in enumerate(priors.values(), start=1)
    ]


def _suffix(number: int) -> str:
    return str(number) if number > 1 else ""


def given_scales(
    prior: Shrinkage, column_sds: FloatArray, rows: float, number: int, context: Context
) -> Normal:
    """Declare the scales of a response's `number`th such prior, and give its coefficients' prior.

    `rows` is the weight of the first table, which also settled the `column_sds`.
    """
    pattern = f"{context.response.prefix}{{}}{_suffix(number)}"
    noise: Operand = context.pseudo_sd if prior.standardise else 1.0
    if context.sigma is not None and context.response.family_parameter is None:
        noise = context.sigma()
    spread = context.scale.spread if prior.standardise else 1.0
    builder = context.priors.builder
    earlier = len(builder.unknowns)
    sds = prior.declare_sds(builder, Regression(len(column_sds), pattern, noise, spread, rows))
    names = (unknown.name for unknown in builder.unknowns[earlier:])
    context.priors.hidden.update(name for name in names if name.startswith("_"))
    if not prior.standardise:
        return Normal(0.0, sds)
    context.priors.from_data = True
    context.note(
        f"The {type(prior).__name__} prior is on the coefficients of standardised columns. They "
        "are reported in the columns' own units.",
        Topic.PRIORS,
    )
    return Normal(0.0, sds / np.where(column_sds > 0, column_sds, 1.0))
