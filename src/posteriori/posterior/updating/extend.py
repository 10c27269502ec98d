"""More draws without a new warm-up."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from posteriori.inference.density.unconstrained import Sampled
from posteriori.inference.fit import Fit
from posteriori.inference.pipeline import solve, solve_from
from posteriori.inference.routes.exact import exact_solution
from posteriori.inference.solution import Draws, Solution
from posteriori.reductions.conjugacy import Exact


def extend(post: Fit, draws: int | None = None) -> Fit:
    """The posterior with `draws` more in each chain, by default as many as `fit` was asked for.

    The earlier draws are kept. Chains go on from where they stopped, and are checked again as a
    whole. A method without chains, or a posterior from a file or an update, runs once more.
    """
    if post.file is not None:
        post.require_rows("extend()")
    earlier, have = post.solution, post.solution.shape[1]
    settings = replace(post.settings, draws=post.settings.draws if draws is None else draws)
    if isinstance(earlier.state, Sampled) and earlier.state.more is not None:
        later = earlier.state.more(settings.draws)
        step = f"Ran the chains on for {settings.draws} more draws each."
        later = replace(later, steps=(step, *later.steps))
        later = replace(later, problems=(*earlier.state.lasting, *later.problems))
        later = replace(later, state=replace(later.state, lasting=earlier.state.lasting))
    else:
        settings = settings.reseeded("extend", have)
        if isinstance(earlier.closed_form, Exact):
            later = exact_solution(earlier.closed_form, post.model, settings)
        else:
            post.require_rows("extend()")
            later = (
                solve(post.model, settings)
                if earlier.copies == 1
                else solve_from(post.model, settings, earlier.draws())  # keeps a mixture's order
            )
        later = replace(
            later,
            steps=(f"Added {later.shape[1]} draws a chain from a second run.",),
            problems=tuple(dict.fromkeys(earlier.problems + later.problems)),
            state=None,
            effective=earlier.effective,
        )
    return replace(post, solution=_joined(earlier, later))


def _joined(earlier: Solution, later: Solution) -> Solution:
    chains = earlier.shape[0]

    @cache
    def draws() -> Draws:
        def joined(*parts: np.ndarray) -> np.ndarray:
            shape = parts[0].shape[1:]
            by_chain = [x.reshape(chains, len(x) // chains, *shape) for x in parts]
            return np.concatenate(by_chain, axis=1).reshape(sum(map(len, parts)), *shape)

        return {name: joined(x, later.draws()[name]) for name, x in earlier.draws().items()}

    return replace(
        earlier,
        shape=(chains, earlier.shape[1] + later.shape[1]),
        draws=draws,
        steps=earlier.steps + later.steps,
        problems=later.problems,
        statistics={
            name: np.concatenate([x, later.statistics[name]], axis=1)
            for name, x in earlier.statistics.items()
            if name in later.statistics
        },
        state=later.state,
        effective=later.effective,
    )
