"""The table of outcome families, with their links and their further parameters."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from posteriori import distributions as d
from posteriori.distributions.regression.hazards import ProportionalHazards
from posteriori.distributions.regression.inflated import AtBounds
from posteriori.distributions.regression.quantiles import AsymmetricLaplace
from posteriori.distributions.regression.skewed import LogLogistic, SkewNormal
from posteriori.errors import ModelError
from posteriori.formula.outcomes.hurdles import Hurdle
from posteriori.graph import Operand
from posteriori.graph.special import expit, ndtr
from posteriori.model.defaults import Form

# The options of a formula that choose its family
FAMILY_OPTIONS = ("family", "link", "quantile")
# What a family settles under a key with these words is settled anew whenever rows are added.
OF_ALL_ROWS = "all the rows"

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
    `aliases` are its names in brms.
    """

    name: str
    default: d.Distribution | None = None
    centre: float = 0.0
    link: str = "log"
    form: Form = "shape"
    aliases: tuple[str, ...] = ()

    @property
    def allowed(self) -> d.Support:
        """The values that it can take."""
        return {"identity": d.REAL, "log": d.POSITIVE, "logit": d.OPEN_UNIT}[self.link]


class Family(NamedTuple):
    """`make` takes the location and then the `parameters`. The first link is the default.

    `outcome` is how the left side is read, and `support` is that of amounts. `of_trials` is like
    `make` for successes, with the trials first. `ratio` is what the exp of a coefficient is called,
    where that says more than the link.

    `chosen_family` fills in the `name`, the `link` and any `quantile`.
    """

    make: Callable[..., d.Distribution]
    links: tuple[str, ...]
    parameters: tuple[FamilyParameter, ...] = ()
    outcome: Literal["numbers", "events", "ordered", "classes"] = "numbers"
    support: d.Support = d.REAL
    of_trials: Callable[..., d.Distribution] | None = None
    ratio: str = ""
    ratio_is_of_part: bool = False  # such as the counts behind a hurdle, and not of the outcome
    has_tails: bool = True  # which censoring and truncation need
    needs_all_rows: bool = False  # to settle a part of its likelihood
    has_normal_noise: bool = False  # on the scale of the predictor
    takes_errors: bool = False  # the known standard errors of se()
    predicts_logs: bool = False  # its location is that of the outcome's logarithm
    predicts_hazards: bool = False  # as ratios to a baseline, which replaces the intercept
    name: str = ""
    link: str = ""
    quantile: float | None = None

    @property
    def is_own(self) -> bool:
        """Whether it is made from a class that the user gave, which a file cannot hold."""
        return self.name not in FAMILIES

    @property
    def scale(self) -> str:
        """The scale of the linear predictor: the link, but "log" for the lognormal's identity."""
        return "log" if self.predicts_logs else self.link

    @property
    def is_additive(self) -> bool:
        """Whether the linear predictor is the outcome's mean, centre or quantile."""
        return self.scale == "identity" and not self.is_own

    def parameter_named(self, text: str) -> FamilyParameter | None:
        """The further parameter that a formula with this left side is for."""
        if text == "disc" and self.outcome == "ordered":
            raise ModelError(
                "brms's formula for disc, an ordinal discrimination, is not supported."
            )
        return next((x for x in self.parameters if text in (x.name, *x.aliases)), None)

    def to_json(self) -> dict[str, object]:
        """The options from which `chosen_family` makes it again, given any class of the user's."""
        options: dict[str, object] = {"family": self.name, "link": self.link}
        return options if self.quantile is None else options | {"quantile": self.quantile}

    def __reduce__(self) -> tuple[Callable[..., "Family"], tuple[object, ...]]:
        """The table holds lambdas, which cannot be pickled, so a family of it goes by name."""
        if self.is_own:
            return Family, tuple(self)
        return _listed_family, (self.name, self.link, self.quantile)


def _listed_family(name: str, link: str, quantile: float | None) -> Family:
    return FAMILIES[name]._replace(name=name, link=link, quantile=quantile)


def _negative_binomial(mean: Operand, shape: Operand) -> d.Distribution:
    return d.NegativeBinomial(mean=mean, shape=shape)


def _gamma(mean: Operand, shape: Operand) -> d.Distribution:
    return d.Gamma(shape, scale=mean / shape)


def _beta(mean: Operand, precision: Operand) -> d.Distribution:
    return d.Beta(mean * precision, (1 - mean) * precision)


def _beta_binomial(trials: Operand, mean: Operand, precision: Operand) -> d.Distribution:
    return d.BetaBinomial(trials, mean * precision, (1 - mean) * precision)


def _hurdle(
    make: Callable[..., d.Distribution],
    *parameters: FamilyParameter,
    support: d.Support = d.REAL,
    ratio: str,
) -> Family:
    """The family with a further, last parameter: the probability of a zero."""

    def with_hurdle(*values: Operand) -> Hurdle:
        *own, p_zero = values
        return Hurdle(make(*own), p_zero)

    family = Family(with_hurdle, ("log",), (*parameters, _ZEROS), support=support, ratio=ratio)
    # The mean of the counts above 0 is not in proportion to their rate, as that of amounts is.
    return family._replace(ratio_is_of_part=support is not d.NONNEGATIVE)


def _of_trials(of_trials: Callable[..., d.Distribution], *parameters: FamilyParameter) -> Family:
    return Family(d.Bernoulli, OF_PROBABILITY, parameters, "events", of_trials=of_trials)


def _of_times(
    make: Callable[..., d.Distribution], *parameters: FamilyParameter, ratio: str = "time ratio"
) -> Family:
    return Family(make, ("log",), parameters, support=d.POSITIVE, ratio=ratio)


_SIGMA = FamilyParameter("sigma")
_GAMMA_SHAPE = FamilyParameter("shape", d.LogNormal(1, 3), 1.0)
_TIME_SHAPE = FamilyParameter("shape", d.LogNormal(0, 1.5))
_DF = FamilyParameter("df", d.LogNormal(2, 1), 2.5, form="levelling shape", aliases=("nu",))
_COUNT_SHAPE = FamilyParameter("shape", d.LogNormal(1, 2), 1.0, form="levelling shape")
_PRECISION = FamilyParameter("precision", d.LogNormal(2, 3), 2.0, aliases=("phi",))
_SKEW = FamilyParameter("alpha", d.Normal(0, 4), link="identity")
_ZEROS = FamilyParameter("p_zero", d.Beta(1, 1), link="logit", aliases=("zi", "hu"))
_AT_BOUND = FamilyParameter("p_bound", d.Beta(1, 1), link="logit", aliases=("zoi",))
_ONES = FamilyParameter("p_one", d.Beta(1, 1), link="logit", aliases=("coi",))
OF_PROBABILITY = ("logit", "probit", "cloglog")
_OF_COUNT_PART = "rate ratio in the count part"
_OF_BETA_PART = "odds ratio of the mean between the bounds"

FAMILIES = {
    "gaussian": Family(
        d.Normal, ("identity", "log"), (_SIGMA,), has_normal_noise=True, takes_errors=True
    ),
    "student_t": Family(
        lambda loc, sigma, df: d.StudentT(df, loc, sigma),
        ("identity", "log"),
        (_SIGMA, _DF),
        takes_errors=True,
    ),
    "skew_normal": Family(SkewNormal, ("identity", "log"), (_SIGMA, _SKEW), has_tails=False),
    "quantile": Family(
        AsymmetricLaplace, ("identity",), (_SIGMA,), has_tails=False, needs_all_rows=True
    ),
    "lognormal": Family(
        d.LogNormal,
        ("identity",),
        (_SIGMA,),
        support=d.POSITIVE,
        ratio="ratio of medians",
        has_normal_noise=True,
        predicts_logs=True,
    ),
    "bernoulli": Family(d.Bernoulli, OF_PROBABILITY, outcome="events"),
    "binomial": _of_trials(d.Binomial),
    "beta_binomial": _of_trials(_beta_binomial, _PRECISION._replace(form="levelling shape")),
    "zero_inflated_binomial": _of_trials(
        lambda trials, p, p_zero: d.ZeroInflated(d.Binomial(trials, p), p_zero), _ZEROS
    )._replace(ratio_is_of_part=True),
    "poisson": Family(d.Poisson, ("log",), ratio="rate ratio"),
    "negative_binomial": Family(_negative_binomial, ("log",), (_COUNT_SHAPE,), ratio="rate ratio"),
    "geometric": Family(lambda mean: _negative_binomial(mean, 1.0), ("log",), ratio="rate ratio"),
    "zero_inflated_poisson": Family(
        lambda rate, p: d.ZeroInflated(d.Poisson(rate), p),
        ("log",),
        (_ZEROS,),
        ratio=_OF_COUNT_PART,
    ),
    "zero_inflated_negative_binomial": Family(
        lambda mean, shape, p: d.ZeroInflated(_negative_binomial(mean, shape), p),
        ("log",),
        (_COUNT_SHAPE, _ZEROS),
        ratio=_OF_COUNT_PART,
    ),
    "hurdle_poisson": _hurdle(d.Poisson, ratio=_OF_COUNT_PART),
    "hurdle_negative_binomial": _hurdle(_negative_binomial, _COUNT_SHAPE, ratio=_OF_COUNT_PART),
    "hurdle_lognormal": _hurdle(
        lambda median, sigma: d.LogNormal(np.log(median), sigma),
        _SIGMA,
        support=d.NONNEGATIVE,
        ratio="ratio of medians of the values above 0",
    ),
    "hurdle_gamma": _hurdle(
        _gamma, _GAMMA_SHAPE, support=d.NONNEGATIVE, ratio="ratio of means of the values above 0"
    ),
    "gamma": Family(_gamma, ("log",), (_GAMMA_SHAPE,), support=d.POSITIVE),
    "beta": Family(_beta, OF_PROBABILITY, (_PRECISION,)),
    "zero_inflated_beta": Family(
        lambda mean, precision, p_zero: AtBounds(_beta(mean, precision), p_zero),
        ("logit",),
        (_PRECISION, _ZEROS),
        ratio=_OF_BETA_PART,
        ratio_is_of_part=True,
        has_tails=False,
    ),
    "zero_one_inflated_beta": Family(
        lambda mean, precision, *at_bounds: AtBounds(_beta(mean, precision), *at_bounds),
        ("logit",),
        (_PRECISION, _AT_BOUND, _ONES),
        ratio=_OF_BETA_PART,
        ratio_is_of_part=True,
        has_tails=False,
    ),
    "weibull": _of_times(lambda scale, shape: d.Weibull(shape, scale=scale), _TIME_SHAPE),
    "loglogistic": _of_times(LogLogistic, _TIME_SHAPE),
    "exponential": _of_times(lambda mean: d.Exponential(scale=mean)),
    "cox": _of_times(ProportionalHazards, ratio="hazard ratio")._replace(
        needs_all_rows=True, predicts_hazards=True
    ),
    "ordinal": Family(d.OrderedLogistic, OF_PROBABILITY, outcome="ordered"),
    "categorical": Family(lambda shares: d.Multinomial(1, shares), ("logit",), outcome="classes"),
}
