import pytest
import torch
from scipy import special, stats
from torch.testing import assert_close

from posteriori.neural.predictive.likelihoods import Classification
from posteriori.neural.predictive.outputs import DenseGaussian, Drawn, RotatedGaussian


def gaussians(classes, scale, rotated=True):
    basis = torch.randn(classes, classes).double()
    basis[:, 0] = 1
    basis = torch.linalg.qr(basis).Q if rotated else None
    weights = scale * torch.rand(6, classes).double()
    weights[:, 0] += 100 * rotated  # a common shift, which must not matter
    compact = RotatedGaussian(2 * torch.randn(6, classes).double(), basis, weights)
    return compact, DenseGaussian(compact.mean, compact.covariance())


@pytest.mark.parametrize(
    ("classes", "scale", "error"),
    [(2, 50, 0.015), (5, 1, 0.01), (5, 50, 0.03), (20, 5, 0.03), (40, 1, 0.015)],
)
@pytest.mark.parametrize("rotated", [True, False])
def test_probabilities_and_entropies_match_plain_monte_carlo(classes, scale, error, rotated):
    compact, dense = gaussians(classes, scale, rotated)
    draws = dense.mean + (
        torch.linalg.cholesky(dense.matrix) @ torch.randn(classes, 20_000).double()
    ).permute(2, 0, 1)
    p = draws.softmax(-1)
    for outputs in (compact, dense):
        assert_close(outputs.probabilities(), p.mean(0), rtol=0, atol=error)
        split = Classification().uncertainty(outputs, 0)
        assert_close(split.total, torch.special.entr(p.mean(0)).sum(1), rtol=0, atol=0.08)
        assert_close(split.noise, torch.special.entr(p).sum(2).mean(0), rtol=0, atol=0.08)
    assert_close(compact.variance(), dense.variance())
    assert_close(compact._centred_variance(), dense._centred_variance())


def test_the_probit_rule_for_many_classes_ignores_a_common_shift():
    compact, _ = gaussians(200, 0)  # all the variance lies in that shift
    assert_close(compact.probabilities(), compact.mean.softmax(1))
    compact.weights += 3
    compact.mean += 7
    shrunk = compact.mean / (1 + torch.pi / 8 * 3 * 199 / 200) ** 0.5
    assert_close(compact.probabilities(), shrunk.softmax(1))


@pytest.mark.parametrize("sd", [1e-9, 1, 10])
def test_one_logit_matches_quadrature(sd):
    outputs = DenseGaussian(torch.tensor([[1.5]]).double(), torch.tensor([[[sd**2]]]).double())
    exact = stats.norm.expect(lambda z: special.expit(1.5 + sd * z))
    assert outputs.probabilities()[0].tolist() == pytest.approx([1 - exact, exact], abs=3e-4)


def test_a_singular_covariance_is_usable():
    mean = torch.tensor([[0.0, 1.0], [2.0, 0.0]]).double()
    matrix = torch.stack([torch.zeros(2, 2), torch.ones(2, 2)]).double()
    assert_close(DenseGaussian(mean, matrix).probabilities(), mean.softmax(1))


def test_the_covariance_with_a_chosen_output_is_a_row_of_the_matrix():
    mean, weights, chosen = torch.randn(5, 3), torch.rand(5, 3), torch.tensor([0, 2, 1, 1, 0])
    rotated = RotatedGaussian(mean, torch.linalg.qr(torch.randn(3, 3))[0], weights)
    for outputs in (
        rotated,
        RotatedGaussian(mean, None, weights),
        DenseGaussian(mean, rotated.covariance()),
        Drawn(torch.randn(7, 5, 3)),
    ):
        assert_close(outputs.covariance_with(chosen), outputs.covariance()[range(5), chosen])
