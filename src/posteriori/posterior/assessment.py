"""`compare` and `sbc`: the assessments that take several fits, or make them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from posteriori.data import read_table
from posteriori.inference.settings import Settings, as_seed
from posteriori.posterior.arguments import PerOutcome, Priors, Seed, recipe_with, suggesting_options
from posteriori.posterior.criticism import comparison
from posteriori.posterior.criticism.scores import Score
from posteriori.posterior.criticism.simulated_fits import Calibration, calibrate
from posteriori.posterior.criticism.stacking import Comparison
from posteriori.posterior.posterior import Posterior

if TYPE_CHECKING:
    from distributed import Client

Candidate: TypeAlias = Posterior | Score


def compare(
    *models: Candidate | Sequence[Candidate] | Mapping[str, Candidate], **named: Candidate
) -> Comparison:
    """Rank fits of the same rows by `loo()`, best first; or results of `loo()` or `cv()` alike.

    Give them one by one, as a list, as a mapping by name, or as keywords. An outcome that one of
    them transformed is brought back to its own scale by the Jacobian. Each model also gets a
    stacking `weight`, and the result's `predict` mixes their predictions by those.
    """
    return comparison.compare(*_unwrapped(models), **_unwrapped(named))


def _unwrapped(given: object) -> Any:
    """The same list or mapping, with each posterior replaced by its fit."""
    if isinstance(given, Mapping):
        return {name: _unwrapped(model) for name, model in given.items()}
    if isinstance(given, list | tuple):
        return [_unwrapped(model) for model in given]
    return given.fit if isinstance(given, Posterior) else given


@suggesting_options
def sbc(
    model: str | Callable[..., object],
    data: object = None,
    *,
    simulations: int = 200,
    family: PerOutcome | None = None,
    link: PerOutcome | None = None,
    quantile: float | None = None,
    priors: Priors | None = None,
    weights: str | None = None,
    censored: str | None = None,
    se: str | None = None,
    nl: bool | None = None,
    rescor: bool | None = None,
    matrices: Mapping[str, object] | None = None,
    method: str = "auto",
    seed: Seed = None,
    chains: int = 4,
    draws: int = 250,
    threads: int | None = None,
    progress: bool | None = None,
    client: Client | None = None,
) -> Calibration:
    """Test that fits of a model find the right posterior, on data simulated from its own prior.

    `data` give the predictors, the sizes and the scale of any default priors; the outcomes are
    replaced. A right method fails about once in 100 calls. A `distributed.Client` as `client`
    shares out the simulations. Other options are those of `fit`.
    """
    settings = Settings(method, as_seed(seed), chains, draws, threads, progress)
    recipe = recipe_with(
        model,
        family=family,
        link=link,
        quantile=quantile,
        priors=priors,
        weights=weights,
        censored=censored,
        se=se,
        nl=nl,
        rescor=rescor,
        matrices=matrices,
    )
    return calibrate(recipe, read_table(data), settings, simulations, client)
