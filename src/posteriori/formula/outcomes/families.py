"""The table of outcome families, with their links and their further parameters."""

import re
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import numpy as np

from posteriori import distributions as d
from posteriori.errors import ModelError, suggest
from posteriori.formula.outcomes.hurdles import Hurdle
from posteriori.graph import Operand
from posteriori.graph.special import expit, ndtr
from posteriori.model.defaults import Form

# The options of a formula that choose its family
FAMILY_OPTIONS = ("family", "link")

INVERSE_LINKS: dict[str, Callable[[Operand], Operand]] = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "logit": expit,
    "probit": ndtr,
    "cloglog": lambda eta: 1 - np.exp(-np.exp(eta)),  # in this form, log(1 - p) is exact
}


class FamilyParameter(NamedTuple):
    """A parameter besides the location. With a formula of its own, that passes through `link`.

    Without a `default` prior it is a scale in the outcome's units. `centre` is a typical value
    on the scale of the link. A LogNormal default has the `form` in which it may be widened.
    """

    name: str
    default: d.Distribution | None = None
    centre: float = 0.0
    link: str = "log"
    form: Form = "shape"

    @property
    def allowed(self) -> d.Support:
        """The values that it can take."""
        return d.POSITIVE if self.link == "log" else d.OPEN_UNIT


class Family(NamedTuple):
    """`make` takes the location and then the `parameters`. The first link is the default.

    `outcome` is how the left side is read, and `support` is that of amounts. `chosen_family`
    fills in the `name` and the `link`.
    """

    make: Callable[..., d.Distribution]
    links: tuple[str, ...]
    parameters: tuple[FamilyParameter, ...] = ()
    outcome: Literal["numbers", "events", "ordered", "classes"] = "numbers"
    support: d.Support = d.REAL
    name: str = ""
    link: str = ""

    def parameter_named(self, text: str) -> FamilyParameter | None:
        """The further parameter that a formula with this left side is for."""
        return next((parameter for parameter in self.parameters if parameter.name == text), None)

    def to_json(self) -> dict[str, object]:
        """The options from which `chosen_family` makes it again."""
        return {"family": self.name, "link": self.link}


def _negative_binomial(mean: Operand, shape: Operand) -> d.Distribution:
    return d.NegativeBinomial(mean=mean, shape=shape)


def _gamma(mean: Operand, shape: Operand) -> d.Distribution:
    return d.Gamma(shape, scale=mean / shape)


def _hurdle(
    make: Callable[..., d.Distribution], *parameters: FamilyParameter, support: d.Support = d.REAL
) -> Family:
    """The family with a further, last parameter: the probability of a zero."""

    def with_hurdle(*values: Operand) -> Hurdle:
        *own, p_zero = values
        return Hurdle(make(*own), p_zero)

    return Family(with_hurdle, ("log",), (*parameters, _ZEROS), support=support)


_SIGMA = FamilyParameter("sigma")
_GAMMA_SHAPE = FamilyParameter("shape", d.LogNormal(1, 3), 1.0)
_DF = FamilyParameter("df", d.LogNormal(2, 1), 2.5, form="levelling shape")
_COUNT_SHAPE = FamilyParameter("shape", d.LogNormal(1, 2), 1.0, form="levelling shape")
_ZEROS = FamilyParameter("p_zero", d.Beta(1, 1), link="logit")
_OF_PROBABILITY = ("logit", "probit", "cloglog")

FAMILIES = {
    "gaussian": Family(d.Normal, ("identity", "log"), (_SIGMA,)),
    "student_t": Family(
        lambda loc, sigma, df: d.StudentT(df, loc, sigma), ("identity", "log"), (_SIGMA, _DF)
    ),
    "lognormal": Family(d.LogNormal, ("identity",), (_SIGMA,), support=d.POSITIVE),
    "bernoulli": Family(d.Bernoulli, _OF_PROBABILITY, outcome="events"),
    "binomial": Family(d.Bernoulli, _OF_PROBABILITY, outcome="events"),
    "poisson": Family(d.Poisson, ("log",)),
    "negative_binomial": Family(_negative_binomial, ("log",), (_COUNT_SHAPE,)),
    "zero_inflated_poisson": Family(
        lambda rate, p: d.ZeroInflated(d.Poisson(rate), p), ("log",), (_ZEROS,)
    ),
    "zero_inflated_negative_binomial": Family(
        lambda mean, shape, p: d.ZeroInflated(_negative_binomial(mean, shape), p),
        ("log",),
        (_COUNT_SHAPE, _ZEROS),
    ),
    "hurdle_poisson": _hurdle(d.Poisson),
    "hurdle_negative_binomial": _hurdle(_negative_binomial, _COUNT_SHAPE),
    "hurdle_lognormal": _hurdle(
        lambda median, sigma: d.LogNormal(np.log(median), sigma), _SIGMA, support=d.NONNEGATIVE
    ),
    "hurdle_gamma": _hurdle(_gamma, _GAMMA_SHAPE, support=d.NONNEGATIVE),
    "gamma": Family(_gamma, ("log",), (_GAMMA_SHAPE,), support=d.POSITIVE),
    "beta": Family(
        lambda mean, precision: d.Beta(mean * precision, (1 - mean) * precision),
        _OF_PROBABILITY,
        (FamilyParameter("precision", d.LogNormal(2, 3), 2.0),),
    ),
    "weibull": Family(
        lambda scale, shape: d.Weibull(shape, scale=scale),
        ("log",),
        (FamilyParameter("shape", d.LogNormal(0, 1.5)),),
        support=d.POSITIVE,
    ),
    "exponential": Family(lambda mean: d.Exponential(scale=mean), ("log",), support=d.POSITIVE),
    "ordinal": Family(d.OrderedLogistic, ("logit",), outcome="ordered"),
    "categorical": Family(lambda shares: d.Multinomial(1, shares), ("logit",), outcome="classes"),
}
# What Bambi, brms and common speech call them.
_SYNONYMS = {
    "normal": "gaussian",
    "logistic": "bernoulli",
    "cumulative": "ordinal",
    **dict.fromkeys(("t", "student"), "student_t"),
    **{
        kind + name: kind + "negative_binomial"
        for kind in ("", "zero_inflated_", "hurdle_")
        for name in ("negbinomial", "negativebinomial")
    },
}
# As in R: binomial(link = "probit")
_CALLED = re.compile(r"""(\w+) *\( *(?:link *= *)?["']?(\w*)["']? *\)""")


def chosen_family(options: Mapping[str, object]) -> Family:
    """The family that the `FAMILY_OPTIONS` of a formula choose."""
    name, link = family_and_link(options.get("family"), options.get("link"))
    return FAMILIES[name]._replace(name=name, link=link)


def family_and_link(family: object, link: object) -> tuple[str, str]:
    """The names of a family and its link, checked."""
    name = "gaussian" if family is None else str(family).lower().replace("-", "_")
    if called := _CALLED.fullmatch(name):
        if called[2] and link not in (None, called[2]):
            raise ModelError(f"The family {family} has a link, so leave link= out.")
        name, link = called[1], called[2] or link
    name = _SYNONYMS.get(name, name)
    if name not in FAMILIES:
        raise ModelError(f"There is no family {family!r}. {suggest(family, FAMILIES, 20)}")
    links = FAMILIES[name].links
    if link is not None and link not in links:
        raise ModelError(f"The {name} family has no link {link!r}. {suggest(link, links)}")
    return name, str(link or links[0])
