"""`solve`: the choice of a method for a linear problem, and its answer as marginals."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from posteriori.blas import one_blas_thread
from posteriori.errors import ModelError, UnreliableError
from posteriori.inference.settings import Settings, as_seed
from posteriori.inverse import inputs, roughness
from posteriori.inverse.direct import by_factorising
from posteriori.inverse.iterative import by_conjugate_gradients
from posteriori.inverse.joint import by_joint_model
from posteriori.inverse.priors import Prior, Smooth, Sparse, SumToOne
from posteriori.inverse.problem import Problem, pose
from posteriori.inverse.reconstruction import Found, Reconstruction
from posteriori.posterior.marginals.marginal import Marginal

_MOST_FACTORISED = 2000  # unknowns in one problem
_MOST_ENTRIES = 50_000_000  # of an operator that is written out as a matrix
_MOST_JOINT = 20_000  # unknowns in all
_MANY_NUMBERS = 50_000_000  # in the draws, 400 MB: beyond it the default is fewer draws
_MOST_NUMBERS = 1_000_000_000  # in the draws, 8 GB: more are refused

Method = Callable[[Problem, Settings], Found]


def solve(
    A: "inputs.MatrixLike",
    y: ArrayLike,
    prior: Prior,
    *,
    noise_sd: inputs.ScaleLike = None,
    A_sd: "inputs.MatrixLike | None" = None,
    seed: int | np.random.Generator | None = None,
    chains: int = 4,
    draws: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Reconstruction:
    """Find the posterior of x in y = A·x + normal noise, and check it.

    `A` is an array, a frame whose columns name the unknowns, a sparse matrix or a SciPy
    `LinearOperator`. The last axis of `y` holds the measurements, with NaN for gaps; any axes
    before it run over independent problems. `noise_sd` broadcasts with `y`. If it is None, or a
    `po.LogNormal` as its prior, each problem's is learned.

    `A_sd` makes each entry of A normal about the given one, or exact where it is 0. All problems
    then share the one unknown A.

    `draws` per chain are 1000, or fewer for large problems. An answer that fails its checks after
    repair raises `UnreliableError`. A `seed` gives the same draws whatever the `threads`.
    """
    wanted = 1000 if draws is None else draws
    settings = Settings("auto", as_seed(seed), chains, wanted, threads, progress)
    problem = pose(A, y, prior, noise_sd, A_sd)
    method, per_draw = _method_for(problem), chains * problem.count * problem.size
    if draws is None and method is by_conjugate_gradients:
        settings = replace(settings, draws=25)
    elif draws is None and per_draw * wanted > _MANY_NUMBERS:
        settings = replace(settings, draws=250)
    if per_draw * settings.draws > _MOST_NUMBERS:
        raise ModelError(
            f"{chains} chains of {settings.draws} draws for {problem.count:,} problems would pass "
            f"the limit of {_MOST_NUMBERS:,} numbers. Solve y in parts, or lower draws=."
        )
    with one_blas_thread():
        if isinstance(prior, SumToOne) and prior.concentration is None:
            from posteriori.inverse.concentration import with_learned_concentration  # loads Numba

            problem = with_learned_concentration(problem, settings)
        found = method(problem, settings)
        is_gaussian = method in (by_factorising, by_conjugate_gradients)
        if isinstance(prior, Smooth) and is_gaussian and not found.problems:
            scores = roughness.roughness_scores(problem, found, settings)
            found = found._replace(problems=roughness.roughness_problems(prior.used_order, scores))
            is_open = prior.order is None and prior.sd is None
            if is_open and roughness.are_all_smoother(scores, problem.count):
                with suppress(ModelError, UnreliableError):  # order 2 is improper, or too stiff
                    smoother = pose(A, y, replace(prior, order=2), noise_sd, A_sd)
                    problem, found = _if_suitable(smoother, method, settings) or (problem, found)
    labels = list(A.columns) if hasattr(A, "columns") else None
    result = Reconstruction(_marginals(problem, found, labels), found, _statement(problem))
    if not result.ok:
        message = "\n".join(["The reconstruction cannot be trusted.", *result.problems])
        raise UnreliableError(message, result)
    return result


def _if_suitable(
    problem: Problem, method: Method, settings: Settings
) -> tuple[Problem, Found] | None:
    """A problem under a trial order and its answer, unless the measurements speak against it."""
    found = method(problem, settings)
    if found.problems:
        return None
    if not roughness.none_is_rougher(roughness.roughness_scores(problem, found, settings)):
        return None
    note = "The order was learned: the measurements show x to be smoother than order 1."
    return replace(problem, notes=(*problem.notes, note)), found


def _method_for(problem: Problem) -> Method:
    prior, (rows, size) = problem.prior, problem.A.shape
    small = size <= _MOST_FACTORISED and (
        isinstance(problem.A, np.ndarray) or rows * size <= _MOST_ENTRIES
    )
    clustered = isinstance(prior, SumToOne) and prior.concentrations(size).max() > 1
    if problem.A_sd is None and not (prior.nonnegative or isinstance(prior, Sparse)):
        return by_factorising if small else by_conjugate_gradients
    if not small:
        raise ModelError(
            f"A is {rows:,} × {size:,}, but constraints, sparsity and A_sd= allow at most "
            f"{_MOST_FACTORISED:,} columns and {_MOST_ENTRIES:,} entries. Use a coarser grid, or "
            "a plain Smooth or Gaussian prior, which has no such limit."
        )
    from posteriori.inverse.gibbs import by_gibbs  # loads Numba

    if problem.A_sd is None and not clustered:
        return by_gibbs
    if isinstance(prior, Sparse):
        raise ModelError("Sparse needs a known A. Drop A_sd=, or use NonNegative or Gaussian.")
    uncertain = 0 if problem.A_sd is None else np.count_nonzero(problem.A_sd)
    if (total := problem.count * size + uncertain) > _MOST_JOINT:
        raise ModelError(
            f"With A_sd= or a concentration above 1, all {total:,} unknowns are sampled "
            f"together, and the limit is {_MOST_JOINT:,}. Solve y in parts."
        )
    return partial(by_joint_model, simpler=by_gibbs if prior.nonnegative else by_factorising)


def _marginals(
    problem: Problem, found: Found, labels: list[Hashable] | None
) -> dict[str, Marginal]:
    shapes = {"x": problem.batch + problem.prior.layout(problem.size)}
    shapes |= dict.fromkeys(problem.learned, problem.batch)
    if problem.A_sd is not None:
        shapes["A"] = problem.A.shape

    def shaped(name: str) -> np.ndarray:
        draws = found.draws(name)
        return draws.reshape(draws.shape[:2] + shapes[name])

    marginals = {}
    for name, shape in shapes.items():
        exact = axes = None
        if name in found.exact:
            family, *parameters = found.exact[name]
            exact = family(*(values.reshape(shape) for values in parameters))
        if labels is not None and name in ("x", "A") and shape[-1] == len(labels):
            axes = (*[None] * (len(shape) - 1), labels)
        marginals[name] = Marginal(name, shape, partial(shaped, name), axes, exact)
    return marginals


def _statement(problem: Problem) -> list[str]:
    rows, size = problem.A.shape
    of_batch = f", in each of {problem.count:,} problems" if problem.batch else ""
    lines = [f"y = A·x + noise, with {rows:,} measurements of {size:,} unknowns{of_batch}."]
    lines.append(f"x ~ {problem.prior!r}")
    for name, scale in problem.learned.items():
        where = " in the first problem" if np.ptp(scale.centre) else ""
        lines.append(f"{name} ~ LogNormal({scale.centre[0]:.3g}, {scale.spread:.3g}){where}")
    if problem.A_sd is not None:
        lines.append(f"{np.count_nonzero(problem.A_sd):,} entries of A are normal, with A_sd.")
    return [*lines, *problem.notes]
