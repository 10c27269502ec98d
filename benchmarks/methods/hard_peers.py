"""Runs a peer on one hard target at its default settings: PEER NAME SEEDS OUTPUT.npz.

Both peers get the same Stan program; nutpie calls its density and gradient through stanli.
"""

import sys
import warnings

import numpy as np
import stanli

from .targets import TARGETS


def by_stanli(model, name, seed):
    result = model.sample(seed=seed, refresh=0)
    return result.draws("x"), int(result.divergences.sum())


def log_shares(u):
    """Stan's inverse isometric log-ratio transform of the simplex."""
    size = u.shape[-1]
    steps = np.arange(1, size + 1)
    basis = np.tri(size, size + 1) - np.eye(size, size + 1, 1) * steps[:, None]
    scores = u @ (basis / np.sqrt(steps * (steps + 1))[:, None])
    return scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True)


# How `x` follows from the unconstrained coordinates, where it is not they themselves
CONSTRAINED = {
    "bound set by the data": np.exp,
    "sparse shares": log_shares,
    "horseshoe": lambda u: u[..., 5:],
}


class Recoverable(Exception):
    is_recoverable = True


def by_nutpie(model, name, seed):
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    def density(u):
        try:
            value, slope = model.log_prob_grad(u)
        except (RuntimeError, ValueError) as error:
            raise Recoverable from error
        return value, np.asarray(slope)

    size = model.n_unconstrained
    compiled = from_pyfunc(
        size,
        lambda: density,
        lambda *_: lambda u: {"u": np.array(u)},
        [np.dtype(float)],
        [(size,)],
        ["u"],
    )
    trace = nutpie.sample(compiled, seed=seed, chains=4, cores=1, progress_bar=False)
    draws = CONSTRAINED.get(name, np.asarray)(trace.posterior["u"].values)
    return draws, int(trace.sample_stats["diverging"].sum())


def main():
    warnings.simplefilter("ignore")
    peer, name, seeds, path = sys.argv[1:]
    model, runs = stanli.Model(stan_code=TARGETS[name].stan), []
    for seed in range(1, 1 + int(seeds)):
        try:
            runs.append({"stanli": by_stanli, "nutpie": by_nutpie}[peer](model, name, seed))
        except RuntimeError as error:  # a refusal, such as for want of a starting point
            print(f"{peer}, {name}: {error!s:.100}", file=sys.stderr)
    draws = np.array([x.reshape(*x.shape[:2], -1) for x, _ in runs])
    np.savez(path, draws=draws, divergences=[count for _, count in runs])


if __name__ == "__main__":
    main()
