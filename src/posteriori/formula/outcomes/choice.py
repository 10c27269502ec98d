"""From `family=`, as a name in any library's spelling or as a class, to a `Family`."""

import re
from collections.abc import Mapping
from functools import partial
from numbers import Real

import numpy as np

from posteriori import distributions as d
from posteriori.errors import ModelError, suggest
from posteriori.formula.outcomes.families import (
    FAMILIES,
    FAMILY_OPTIONS,
    OF_PROBABILITY,
    Family,
    FamilyParameter,
)
from posteriori.graph import Operand

# What Bambi, brms, glmmTMB and common speech call them.
_SYNONYMS = {
    "normal": "gaussian",
    "logistic": "bernoulli",
    "cumulative": "ordinal",
    "betabinomial": "beta_binomial",
    "beta_family": "beta",
    "nbinom2": "negative_binomial",
    **dict.fromkeys(("t", "student", "t_family"), "student_t"),
    **dict.fromkeys(("asym_laplace", "asymmetriclaplace"), "quantile"),
    **{
        kind + name: kind + "negative_binomial"
        for kind in ("", "zero_inflated_", "hurdle_")
        for name in ("negbinomial", "negativebinomial")
    },
}
# Families of those libraries that are other models than any here
_UNSUPPORTED = (
    *("sratio", "cratio", "acat", "hurdle_cumulative", "multinomial", "dirichlet"),
    *("dirichlet_multinomial", "logistic_normal", "mixture", "wiener", "exgaussian"),
    *("shifted_lognormal", "von_mises", "vonmises", "frechet", "gen_extreme_value", "wald"),
    *("inverse.gaussian", "inverse_gaussian", "zero_inflated_beta_binomial", "xbeta", "ordbeta"),
    *("zero_inflated_asym_laplace", "com_poisson", "compois", "genpois", "discrete_weibull"),
    *("nbinom1", "tweedie", "quasi", "quasipoisson", "quasibinomial"),
)
# As in R: binomial(link = "probit")
_CALLED = re.compile(r"""([\w.]+) *\( *(?:link *= *)?["']?(\w*)["']? *\)""")
# The links of a parameter of a user's class, by its domain
_LINKS_BY_DOMAIN = {
    (-np.inf, np.inf): ("identity", "log"),
    (0.0, np.inf): ("log",),
    (0.0, 1.0): OF_PROBABILITY,
}
# The default prior of such a class's further parameter, by its link
_DEFAULTS_BY_LINK = {"identity": d.Normal(0, 2.5), "log": d.LogNormal(0, 3), "logit": d.Beta(1, 1)}
# What the name of such a family begins with
_CLASS = "class "
_NAMES_OF_SCALES = ("scale", "sd", "sigma")


def chosen_family(options: Mapping[str, object]) -> Family:
    """The family that the `FAMILY_OPTIONS` of a formula choose."""
    given, link, level = (options.get(name) for name in FAMILY_OPTIONS)
    if isinstance(given, type) and issubclass(given, d.Distribution):
        family = _of_class(given)
    else:
        default = "gaussian" if level is None else "quantile"
        name, link = _name_and_link(default if given is None else given, link)
        family = FAMILIES[name]._replace(name=name)
    if link is not None and link not in family.links:
        known = suggest(link, family.links)
        raise ModelError(f"The {family.name} family has no link {link!r}. {known}")
    family = family._replace(link=str(link or family.links[0]))
    if family.name == "quantile":
        return family._replace(quantile=_checked_level(given, level))
    if level is not None:
        raise ModelError(f"quantile= needs the family quantile, not {family.name}.")
    return family


def class_of_family(name: str) -> str | None:
    """The name of the user's class that a saved family was made from; None for any other."""
    return name.removeprefix(_CLASS) if name.startswith(_CLASS) else None


def _name_and_link(family: object, link: object) -> tuple[str, object]:
    if isinstance(family, d.Distribution):
        raise ModelError(f"family= needs the class {type(family).__name__} itself, without ().")
    name = str(family).lower().replace("-", "_")
    if (stem := name.partition("(")[0].strip()) in _UNSUPPORTED:
        raise ModelError(f"The family {stem} is not supported.")
    if called := _CALLED.fullmatch(name):
        if called[2] and link not in (None, called[2]):
            raise ModelError(f"The family {family} has a link, so leave link= out.")
        name, link = called[1], called[2] or link
    elif _SYNONYMS.get(stem, stem) in FAMILIES and stem != name:
        raise ModelError(f"Of the arguments in {family}, only link= is supported.")
    name = _SYNONYMS.get(name, name)
    if name not in FAMILIES:
        raise ModelError(f"There is no family {family!r}. {suggest(family, FAMILIES, 40)}")
    return name, link


def _checked_level(family: object, level: object) -> float:
    """The median, unless the family has the name under which brms would estimate the level."""
    if level is None and "laplace" not in str(family).lower():
        return 0.5
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ModelError(f"quantile= needs a number between 0 and 1, such as 0.9, not {level!r}.")
    return float(level)


def _of_class(own: type[d.Distribution]) -> Family:
    """The first parameter in `domains` has the main formula, and each has its domain's link."""
    name = _CLASS + own.__name__
    links = {key: _links_of(own, key) for key in own.domains}
    if not links or {"rate", "scale"} <= links.keys():
        raise ModelError(
            f"As a family, {own.__name__} needs `domains` that list each of its parameters once, "
            "beginning with the one that the formula predicts."
        )
    first, *others = links
    parameters = []
    for key in others:
        link = links[key][0]
        is_noise = key in _NAMES_OF_SCALES and link == "log" and links[first][0] == "identity"
        default = None if is_noise else _DEFAULTS_BY_LINK[link]
        parameters.append(FamilyParameter(key, default, link=link))

    support = getattr(own, "support", None)
    is_positive = support is d.POSITIVE or support is d.NONNEGATIVE
    return Family(
        partial(_instance_of, own),
        links[first],
        tuple(parameters),
        support=d.POSITIVE if is_positive else d.REAL,
        ratio=f"ratio of {first}" if links[first] == ("log",) else "",
        name=name,
    )


def _instance_of(own: type[d.Distribution], *values: Operand) -> d.Distribution:
    return own(**dict(zip(own.domains, values, strict=True)))


def _links_of(own: type[d.Distribution], parameter: str) -> tuple[str, ...]:
    domain = own.domains[parameter]
    is_interval = isinstance(domain, d.Interval) and not domain.discrete
    if not is_interval or (domain.low, domain.high) not in _LINKS_BY_DOMAIN:
        raise ModelError(
            f"As a family, {own.__name__} needs parameters that are REAL, POSITIVE or UNIT, but "
            f"{parameter!r} takes {domain.description}. Write a model function for it."
        )
    return _LINKS_BY_DOMAIN[domain.low, domain.high]
