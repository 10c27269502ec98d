import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import null_space

from posteriori.methods.latent.chain import Chain
from posteriori.reductions.latent import crossing
from tests.reductions.latent.models import (
    PREDICTORS,
    approximated,
    changing_noise,
    counts,
    crossed,
    numbers,
)


def chain_and_quadratic(approximation, rng):
    points = rng.normal(0, 0.3, (30, approximation.latent.target.size))
    spread = np.full(len(approximation.hyperparameters), 0.1)
    return Chain(approximation.latent, rng), approximation.fitted(points, spread)


def linear_map(chain, quadratic, hyperparameters, effects):
    """The matrices that take z to the effects and to the surplus."""

    def image(z):
        chain.place(quadratic, hyperparameters, z)
        return np.r_[chain.point[effects], chain.room.surplus]

    units = np.eye(len(chain.state.z))[chain.layout.signs > 0]
    matrix = (np.array([image(unit) for unit in units]) - image(0 * units[0])).T
    return np.split(matrix, [len(effects)])


@pytest.mark.parametrize(
    ("predictor", "likelihood"),
    [*((predictor, counts) for predictor in PREDICTORS), (crossed, changing_noise)],
)
def test_the_density_of_z_is_the_posterior_after_a_change_of_variables(predictor, likelihood):
    """This is all that exactness needs. The determinant is taken from the map itself."""
    density, approximation = approximated(predictor, likelihood)
    rng = np.random.default_rng(0)
    chain, quadratic = chain_and_quadratic(approximation, rng)
    differences, bases = [], []
    for hyperparameters in rng.normal(-0.5, 0.7, (3, len(approximation.hyperparameters))):
        to_effects, to_surplus = linear_map(
            chain, quadratic, hyperparameters, approximation.effects
        )
        bases.append(np.linalg.svd(to_effects)[0][:, : to_effects.shape[1] - len(to_surplus)])
        volume = np.linalg.slogdet(np.vstack([bases[0].T @ to_effects, to_surplus]))[1]
        found = chain.place(quadratic, hyperparameters, rng.normal(size=len(chain.state.z)))
        surplus = chain.room.surplus
        differences.append(found - density.target(chain.point)[0] - volume + surplus @ surplus / 2)
        # The effects stay in one subspace, which is that of their priors' constraints.
        assert_allclose(null_space(bases[0].T).T @ chain.point[approximation.effects], 0, atol=1e-9)
    assert_allclose(differences, 0, atol=1e-7)


@pytest.mark.parametrize("predictor", PREDICTORS)
def test_under_a_gaussian_likelihood_z_is_standard_normal(predictor, monkeypatch):
    monkeypatch.setattr(crossing.Links, "are_worth_thinning", lambda *_: False)
    _, approximation = approximated(predictor, numbers)
    rests = log_ratios_to_standard_normal(approximation)
    assert_allclose(rests, 0, atol=1e-7)


def test_thinning_keeps_the_curvature_where_all_groups_meet_all_items():
    _, approximation = approximated(crossed, numbers)
    assert approximation.latent.pattern.constraint_count == 2
    assert approximation.latent.pattern.entries < 5 * len(approximation.effects)
    # Only the random covariate, which is left out of the ties, overlaps the groups a little.
    assert np.sqrt(np.mean(log_ratios_to_standard_normal(approximation, 60).mean(1) ** 2)) < 0.5


def log_ratios_to_standard_normal(approximation, pairs=6):
    """For pairs of z and -z, less that at 0."""
    rng = np.random.default_rng(1)
    chain, quadratic = chain_and_quadratic(approximation, rng)
    hyperparameters = rng.normal(-0.5, 0.7, len(approximation.hyperparameters))

    def log_ratio(z):
        return chain.place(quadratic, hyperparameters, z) + chain.state.z @ chain.state.z / 2

    normals = rng.normal(size=(pairs, len(chain.state.z)))
    return np.array([[log_ratio(z), log_ratio(-z)] for z in normals]) - log_ratio(0 * normals[0])
