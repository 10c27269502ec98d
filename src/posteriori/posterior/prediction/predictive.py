"""The posterior predictive: draws of the outcome for fitted or new rows."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.data import encode, read_table
from posteriori.distributions import Distribution
from posteriori.distributions.symmetric import Symmetric
from posteriori.errors import ModelError
from posteriori.graph import Node, Tensor, as_node, evaluate_draws, symbols_in, topological
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.inference.settings import Settings, as_seed
from posteriori.inference.solution import ClosedForm, by_symbol
from posteriori.model import FunctionRecipe, Labels, Model, Observation, Unknown
from posteriori.posterior.marginals import rounding
from posteriori.posterior.marginals.extended import Extended, only_picks
from posteriori.posterior.marginals.marginal import Marginal
from posteriori.posterior.marginals.moments import infinite_moments
from posteriori.posterior.marginals.quantity import Axes, Origin
from posteriori.posterior.marginals.streaming import Stream, require_room
from posteriori.posterior.marginals.tails import Tails, tails_of, tails_of_family, tails_of_unknowns
from posteriori.posterior.prediction import populations
from posteriori.posterior.prediction.carrying import carried_over, drawn_by_label
from posteriori.posterior.prediction.conditional_moments import predictive_moments
from posteriori.posterior.prediction.identity import fit_of
from posteriori.posterior.prediction.residuals import (
    PredictedResiduals,
    of_group_effects,
    with_latent_kinds,
)
from posteriori.posterior.prediction.targets import (
    STREAMED_NUMBERS,
    Blocks,
    ObservedBlocks,
    Target,
    expected_blocks,
    leaves_of,
    outcome,
    shape_of,
)
from posteriori.posterior.prediction.thinning import deferred_blocks, thinned_draws


def predict(
    fit: Fit,
    new: object = None,
    *,
    noise: bool = True,
    var: str | None = None,
    groups: str | Mapping[str, str] = "known",
    seed: int | np.integer | np.random.Generator | None = None,
) -> Marginal:
    """The posterior predictive over the rows of `new`; `Posterior.predict` has the options."""
    if fit.model.recipe is None:
        fit.require_rows("predict()")
    kinds = populations.read_kinds(fit.model, of_group_effects(fit, groups))
    table = None if new is None else read_table(new)
    if table is None:
        fit.require_rows("predict() without data")
        model = fit.model
        if isinstance(model.recipe, FunctionRecipe) and model.recipe.settled is not None:
            model.recipe.settled.require_same_densities()
    else:
        model = populations.model_of_rows(fit.model, fit.table, table, kinds)
    residuals = PredictedResiduals.of(fit, model, outcome(model, var), table, groups)
    kinds = with_latent_kinds(kinds, fit.model, residuals, noise)
    target = populations.without_group_effects(outcome(model, var), model, kinds)
    name = var or model.observations[0].name
    settings = fit.settings if seed is None else replace(fit.settings, seed=as_seed(seed))
    redrawn = populations.of_kind(model, kinds, "new")
    closed_form = None if redrawn else fit.solution.closed_form
    exact, origin = _exact_prediction(closed_form, model, target, noise)
    grid, shape = fit.solution.shape, shape_of(target)
    count = math.prod(grid)

    tails, tails_of_mean = (tails_of_target(model, target, noisy) for noisy in (noise, False))
    observed = target if noise and not isinstance(target, Node) else None
    draws_of = partial(draws_for, fit, model, settings=settings, redrawn=redrawn)

    @cache
    def blocks() -> Blocks:
        leaves = leaves_of(target)
        if observed is None and residuals is None:
            return expected_blocks(target, draws_of(leaves), count)
        # Two predictions must not share their noise, so its seed follows from what is predicted.
        key = _checksum([name, *(unknown.symbol.labels for unknown in model.unknowns)], leaves)
        noise_at = partial(settings.generator, "predict", key)
        assert isinstance(target, Observation)
        if residuals is None:
            return ObservedBlocks(target, draws_of(leaves), count, noise_at)
        given, drawn = residuals.outcomes(target, noise_at) if noise else residuals.expected(target)
        drawn |= draws_of(leaves_of(given))
        if noise and isinstance(given, Observation):
            return ObservedBlocks(given, drawn, count, noise_at)
        return expected_blocks(given, drawn, count)

    def with_moments(start: int, stop: int) -> tuple[FloatArray, FloatArray]:
        source = blocks()
        assert isinstance(source, ObservedBlocks)
        given = source.given_draws(start, stop)
        block = source.outcomes(given, start, stop)
        return block, predictive_moments(block, given, tails_of_mean)

    if exact is None:
        blocks()  # so that a refusal comes from `predict`, and not from a later statistic
    stream = Stream(
        lambda start, stop: blocks()(start, stop),
        math.prod(shape),
        _block_length(target, count),
        grid,
        settings.threads,
        with_moments if observed and residuals is None and tails > Tails.LIGHT else None,
    )

    @cache
    def make_draws() -> FloatArray:
        blocks()  # once, before the stream's threads all ask for it
        return stream.draws().reshape(grid + shape)

    def make_unrounded() -> Extended | None:
        draws = make_draws().reshape(count, *shape)
        if observed is not None:
            return rounding.of_outcomes(observed.distribution, draws)
        if residuals is not None:
            return None
        try:
            expected = populations.expected(target)
        except ModelError:  # the mean has no formula, and was found by search
            return None
        return rounding.unrounded(expected, draws, model, draws_of, settings)

    lacks_mean = exact is None and has_infinite_mean(closed_form, model, target)
    return Marginal(
        name,
        shape,
        make_draws,
        _axes(fit.model, target),
        exact,
        origin=origin,
        stream=stream,
        fits=fit_of(fit),
        tails=tails,
        make_moments=partial(infinite_moments, shape) if lacks_mean else None,
        make_unrounded=make_unrounded,
    )


def tails_of_target(model: Model, target: Target, noise: bool = False) -> Tails:
    """The heaviest that the tails of an expression, an outcome or its expected value can be."""
    if isinstance(target, Node):
        return tails_of(target, tails_of_unknowns(model))
    if not noise and isinstance(target.distribution, Symmetric):
        return tails_of(target.distribution.loc, tails_of_unknowns(model))
    return tails_of_family(target.distribution, tails_of_unknowns(model))


def has_infinite_mean(closed_form: ClosedForm | None, model: Model, target: Target) -> bool:
    """An expected value has the outcome's own mean, which a closed form may know to be infinite."""
    if closed_form is None or isinstance(target, Node):
        return False
    of_outcome = closed_form.predictive(model, target, noise=True)
    return of_outcome is not None and bool(np.isinf(of_outcome.mean).all())


def _exact_prediction(
    closed_form: ClosedForm | None, model: Model, target: Target, noise: bool
) -> tuple[Distribution | None, Origin | None]:
    """The target's distribution where it is known, and what keeps arithmetic on it exact."""
    if closed_form is None:
        return None, None
    if isinstance(target, Node):
        return closed_form.marginal(model, target), Origin(target, model, closed_form)
    return closed_form.predictive(model, target, noise), None


def _block_length(target: Target, count: int) -> int:
    """The elements in a block of `count` draws. A block never splits a multivariate outcome."""
    event_size = 1 if isinstance(target, Node) else math.prod(target.distribution.event_shape)
    return event_size * max(1, STREAMED_NUMBERS // (event_size * count))


def marginal_of(fit: Fit, name: str, model: Model, target: Node) -> Marginal:
    """The marginal of an expression in the unknowns of `model`."""
    grid = fit.solution.shape
    count = math.prod(grid)
    # A fit's marginals are kept for as long as it lives, so they must not keep it alive.
    fit = replace(fit)

    draws_of = partial(draws_for, fit, model, settings=fit.settings)

    @cache
    def in_floats() -> FloatArray:
        require_room(count, target.size)
        (draws,) = evaluate_draws([target], draws_of([target]))
        return np.broadcast_to(draws, (count, *target.shape))

    @cache
    def in_full() -> Extended | None:
        return rounding.unrounded(target, in_floats(), model, draws_of, fit.settings)

    def make_draws() -> FloatArray:
        full = None if only_picks(target) else in_full()
        return (full.floats() if full else in_floats()).reshape(grid + target.shape)

    exact, origin = _exact_prediction(fit.solution.closed_form, model, target, noise=False)
    return Marginal(
        name,
        target.shape,
        make_draws,
        target.labels,
        exact,
        origin=origin,
        fits=fit_of(fit),
        threads=fit.settings.threads,
        tails=tails_of_target(model, target),
        make_unrounded=in_full,
        independent=fit.solution.independent,
        thinned=thinned_draws(fit, target) if model is fit.model else None,
        make_blocks=partial(deferred_blocks, fit, target) if model is fit.model else None,
    )


def draws_for(
    fit: Fit,
    model: Model,
    leaves: Sequence[Tensor],
    settings: Settings,
    redrawn: Sequence[Unknown] = (),
) -> dict[Node, FloatArray]:
    """Draws of the unknowns that the leaves need. Those in `redrawn` come from their population.

    The same new labels get the same effects, whatever is asked about them.
    """
    if model is fit.model and not redrawn:
        return by_symbol(model, fit.solution.draws(), symbols_in(leaves))
    unseen = {} if model is fit.model else _unseen_labels(fit.model, model)
    unseen |= {unknown: unknown.symbol.labels for unknown in redrawn}
    hyperparameters = [leaf for unknown in redrawn for leaf in unknown.prior.leaves()]
    needed = symbols_in([*leaves, *hyperparameters])
    rng = settings.generator("predict", _checksum(unseen.values(), []))
    new_seed, redrawn_seed = settings.generator("predict").integers(2**62, size=2).tolist()
    values = carried_over(fit.model, model, fit.solution.draws(), needed, rng, new_seed)
    count = math.prod(fit.solution.shape)
    for unknown in redrawn:
        all_labels = np.arange(len(unknown.symbol))
        values[unknown.symbol] = drawn_by_label(unknown, all_labels, values, count, redrawn_seed)
    return values


def _unseen_labels(fitted: Model, model: Model) -> dict[Unknown, Axes | None]:
    """The labels that the fit lacks, for each unknown that has some."""
    before = {unknown.name: populations.first_labels(unknown.symbol) for unknown in fitted.unknowns}
    unseen: dict[Unknown, Axes | None] = {}
    for unknown in model.unknowns:
        labels, old = populations.first_labels(unknown.symbol), before.get(unknown.name)
        if labels is None or old is None or labels == old:
            continue
        is_new = encode(labels.levels, old.levels)[1] < 0
        if is_new.any():
            unseen[unknown] = (list(labels.levels[is_new]),)
    return unseen


def _checksum(names: Iterable[str | Axes | None], leaves: Sequence[Tensor]) -> int:
    """A number that follows from names or axes of labels, and from the data in some graphs."""

    def spelled(axes: Axes | None) -> list[list[str]]:
        return [list(map(str, labels)) for labels in axes or () if labels is not None]

    words = [name if isinstance(name, str) else spelled(name) for name in names]
    checksum = zlib.crc32(repr(words).encode())
    for node in topological(map(as_node, leaves)):
        if isinstance(node.value, np.ndarray):
            numbers = np.ascontiguousarray(node.value, dtype=float).ravel()
            checksum = zlib.crc32(numbers.data, checksum)
    return checksum


def classes_of(model: Model) -> list[object]:
    """The categories of a formula's outcome, if it has any."""
    formula = formula_of(model)
    return [] if formula is None else list(formula.classes)


class _Classes(Labels):
    """The names of a prediction's columns, which may also be picked by position."""

    def positions(self, key: Any) -> Any:
        is_position = np.asarray(key).dtype.kind in "iu"
        return key if is_position else super().positions(key)


def _axes(fitted: Model, target: Target) -> Axes | None:
    """The target's own labels, or the outcome's classes if it has a column for each."""
    if isinstance(target, Node) and target.labels:
        return target.labels
    classes = classes_of(fitted)
    if not classes or shape_of(target)[1:] != (len(classes),):
        return None
    names = [label if isinstance(label, str) else f"class {label}" for label in classes]
    return None, _Classes(fitted.observations[0].name, np.array(names, object))
