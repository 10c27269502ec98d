"""A fit's priors as text that gives the same fit when it is typed back.

A stated Intercept prior is about the predictor at 0, and the default about the predictor at the
columns' means. So such a default is shown with those words, which keep it when they are typed.
"""

import numpy as np

from posteriori.distributions import Distribution
from posteriori.errors import ModelError
from posteriori.explorer.analysis.question import AT_THE_MEANS
from posteriori.formula import read_named_priors, read_prior, write_prior
from posteriori.inference.recipes import formula_of
from posteriori.inference.solution import by_symbol
from posteriori.posterior.posterior import Posterior


def shown_priors(post: Posterior) -> dict[str, str]:
    """The text of each prior, by parameter."""
    centred = _at_the_means(post)
    return {
        name: _exact_text(prior) + (AT_THE_MEANS if name in centred else "")
        for name, prior in post.priors.items()
    }


def require_defaults_unchanged(lines: tuple[str, ...], shown: dict[str, str]) -> None:
    """Refuse a prior at the predictors' means that is not the default, the only one there is."""
    repeated = [line.removesuffix(AT_THE_MEANS) for line in lines if line.endswith(AT_THE_MEANS)]
    for name, prior in read_named_priors(repeated).items():
        if shown.get(name) != _exact_text(prior) + AT_THE_MEANS:
            raise ModelError(
                f"Only a default prior can be{AT_THE_MEANS}, and this is not the default of "
                f"{name!r}. Leave those words out: your prior is then about the row where every "
                "predictor is 0. Write center(x) in the formula to put 0 at the mean of x."
            )


def _exact_text(prior: Distribution | float) -> str:
    """The short form, unless it rounds."""
    try:
        is_exact = write_prior(read_prior(repr(prior))) == write_prior(prior)
    except ModelError:
        is_exact = False
    return repr(prior) if is_exact else write_prior(prior)


def _at_the_means(post: Posterior) -> set[str]:
    """The parameters whose default prior is on an unknown other than the one that is reported."""
    model, formula = post.model, formula_of(post.model)
    assert formula is not None
    about = formula.outline.parameters
    draws = by_symbol(model, post.solution.draws())
    names, groupings = set(), set()
    for default in (default for default in model.defaults if default.name in model.recorded):
        parameter = about[default.name]
        if parameter.grouping is not None:
            # The sds and correlations of a group term are centred together, or not at all.
            if model.recorded[default.name] is not default.symbol:
                names.add(default.name)
                groupings.add(parameter.grouping)
        elif default.form == "location":
            unknown = draws[default.symbol]
            applied_to = unknown.reshape(len(unknown), -1)[:, list(default.places)]
            if not np.array_equal(applied_to.ravel(), post[default.name].draws.ravel(), True):
                names.add(default.name)
    correlations = (name for name in post.priors if name in about and about[name].kind == "cor")
    return names | {name for name in correlations if about[name].grouping in groupings}
