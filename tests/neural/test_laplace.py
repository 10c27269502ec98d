import math
from importlib import import_module

import numpy as np
import pytest
import torch
from scipy import optimize, stats
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.testing import assert_close

from posteriori import neural
from posteriori.errors import DataError, ModelError
from posteriori.neural.gaussian import last_layer, linearised
from posteriori.neural.networks import memory
from posteriori.neural.predictive.outputs import as_logits
from tests.monte_carlo import z_limit
from tests.neural.problems import (
    batches,
    jacobian,
    linear,
    linear_gaussian,
    output_covariance,
    output_hessians,
    trained,
)

STRUCTURES = ["diagonal", "kronecker", "full"]


@pytest.mark.parametrize("batch_size", [1, 2, 3])
@pytest.mark.parametrize("layers", ["last", "all"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_c29_one_weight(batch_size, layers, structure):
    x = torch.tensor([[1.0], [2.0], [3.0]])
    loader = batches(x, x, batch_size)
    settings = {"layers": layers, "structure": structure, "prior_precision": 2, "noise_sd": 0.5}
    post = neural.laplace(linear([1.0]), loader, "regression", **settings)
    assert 1 / post.output_moments([[1.0]])[1].item() == pytest.approx(58)
    assert post.predict([[4.0]], noise=False).sd.item() == pytest.approx(0.5252, abs=5e-5)
    assert post.predict([[4.0]]).sd.item() == pytest.approx(0.7252, abs=5e-5)


@pytest.mark.parametrize("layers", ["last", "all"])
def test_c29_a_huge_hessian_is_refused(layers):
    net, loader = nn.Linear(2000, 1000, bias=False), [(torch.ones(2, 2000), torch.zeros(2))]
    with pytest.raises(ModelError, match=r"2,000,000 weights needs 160.0 TB.*'kronecker'"):
        neural.laplace(net, loader, layers=layers, structure="full")


def test_the_advice_is_a_setting_that_fits(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda device: 10**6)
    net, loader = nn.Linear(1000, 2), [(torch.randn(2, 1000), torch.zeros(2))]
    with pytest.raises(ModelError, match="Use structure='diagonal'"):
        neural.laplace(net, loader)
    assert neural.laplace(net, loader, structure="diagonal").prior_precision > 0


def exact_log_evidence(x, y, prior_precision, noise_sd):
    covariance = (x @ x.T).numpy() / prior_precision + noise_sd**2 * np.eye(len(x))
    return stats.multivariate_normal(cov=covariance).logpdf(y.numpy())


@pytest.mark.parametrize("batch_size", [1, 7, 60])
@pytest.mark.parametrize("layers", ["last", "all"])
@pytest.mark.parametrize("structure", ["kronecker", "full"])
def test_linear_gaussian_is_exact(batch_size, layers, structure):
    net, x, y, covariance = linear_gaussian()
    settings = {"layers": layers, "structure": structure, "prior_precision": 2, "noise_sd": 0.5}
    post = neural.laplace(net, batches(x, y, batch_size, shuffle=True), "regression", **settings)
    mean, sd = post.predict(x, noise=False)
    assert_close(mean[:, 0], x @ covariance @ x.T @ y / 0.25, rtol=1e-9, atol=0)
    assert_close(sd[:, 0] ** 2, (x @ covariance @ x.T).diag(), rtol=1e-9, atol=0)
    assert post.log_evidence == pytest.approx(exact_log_evidence(x, y, 2, 0.5), rel=1e-10)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("given", [[], ["noise_sd"], ["prior_precision"]])
def test_tuning_finds_the_exact_evidence_maximum_in_any_unit(given, unit):
    _, x, y, _ = linear_gaussian()
    best = optimize.minimize(lambda t: -exact_log_evidence(x, y, *np.exp(t)), [0, 0], tol=1e-7)
    delta, sd = np.exp(best.x)
    mode = torch.linalg.solve(x.T @ x + delta * sd**2 * torch.eye(3).double(), x.T @ y)
    expected = {"prior_precision": delta / unit**2, "noise_sd": sd * unit}
    settings = {name: expected[name] for name in given}
    post = neural.laplace(linear(mode * unit), [(x, y * unit)], "regression", **settings)
    assert {name: getattr(post, name) for name in expected} == pytest.approx(
        expected, rel=1e-4, abs=0
    )
    assert post.log_evidence == pytest.approx(-best.fun - len(y) * math.log(unit))


@pytest.mark.parametrize("likelihood", ["classification", "regression"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_tuning_is_a_maximum_also_with_more_weights_than_rows(likelihood, structure):
    net, x, y = trained(likelihood, rows=6)

    settings = {"layers": "all", "structure": structure}
    settings |= {"noise_sd": 0.5} if likelihood == "regression" else {}
    best = neural.laplace(net, [(x, y)], likelihood, **settings)
    for factor in (0.98, 1.02):
        settings["prior_precision"] = factor * best.prior_precision
        assert (
            neural.laplace(net, [(x, y)], likelihood, **settings).log_evidence < best.log_evidence
        )


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("likelihood", ["classification", "regression"])
@pytest.mark.parametrize("outputs", [1, 4])
def test_last_layer_equals_the_explicit_jacobian_form(structure, likelihood, outputs, monkeypatch):
    monkeypatch.setattr(last_layer, "_ROWS_PER_UPDATE", 10)
    net = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, outputs)).double()
    x = 3 * torch.randn(23, 3).double()
    y = torch.randint(2, (23,)) if likelihood == "classification" else torch.randn(23, outputs)
    features = torch.cat([net[:2](x).detach(), torch.ones(23, 1)], 1)
    j = torch.stack([torch.kron(torch.eye(outputs).double(), row[None]) for row in features])
    h = output_hessians(net, x, likelihood)
    full = (j.mT @ h @ j).sum(0)
    factored = torch.kron(h.mean(0), features.T @ features)
    curvature = {"full": full, "diagonal": full.diag().diag(), "kronecker": factored}[structure]
    noise = {"noise_sd": 1} if likelihood == "regression" else {}
    post = neural.laplace(
        net, batches(x, y, 4), likelihood, structure=structure, prior_precision=0.5, **noise
    )
    assert_close(
        post.output_moments(x)[1], output_covariance(j, curvature, 0.5), rtol=0, atol=1e-10
    )


class Awkward(nn.Module):
    """Tied weights, a layer used twice, one never used, and rows on the second axis."""

    def __init__(self):
        super().__init__()
        self.twice, self.turned, self.unused = (nn.Linear(3, 3) for _ in range(3))
        self.first, self.tied = nn.Linear(3, 3), nn.Linear(3, 3)
        self.tied.weight = self.first.weight
        self.scale = nn.Parameter(torch.tensor(1.5))

    def forward(self, x):
        x = self.twice(self.twice(self.first(x)).tanh())
        return self.scale * self.tied(self.turned(x.transpose(0, 1)).tanh().mean(0))


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(5, 4), nn.Linear(2, 3)
        self.attend = nn.TransformerEncoderLayer(4, 2, 3, batch_first=True)
        self.recur = nn.LSTM(4, 2, batch_first=True)

    def forward(self, tokens):
        return self.head(self.recur(self.attend(self.embed(tokens)))[0][:, -1])


def convolutional():
    net = nn.Sequential(
        nn.Conv2d(2, 4, (2, 3), stride=(2, 1), padding=1, dilation=(1, 2)),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.Conv2d(4, 2, 3, padding="same", padding_mode="reflect", bias=False),
        nn.ELU(inplace=True),
        nn.Conv2d(2, 2, 1, groups=2),
        nn.GroupNorm(1, 2),
        nn.Flatten(2),
        nn.Conv1d(2, 1, 3, stride=2),
        nn.Flatten(),
        nn.Linear(4, 3),
    )
    net[1].running_mean.normal_()
    net[-1].bias.requires_grad_(False)
    return net


ARCHITECTURES = {
    "convolutional": (convolutional, lambda: torch.randn(5, 2, 5, 5).double()),
    "awkward": (Awkward, lambda: torch.randn(5, 2, 3).double()),
    "text": (Text, lambda: torch.randint(5, (5, 3))),
}


@pytest.mark.parametrize("structure", ["diagonal", "full"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_all_layers_equal_the_explicit_jacobian_form(architecture, structure, device, monkeypatch):
    monkeypatch.setattr(linearised, "CHUNK_ENTRIES", 3000)
    build, inputs = ARCHITECTURES[architecture]
    net, x, y = build().double(), inputs(), torch.randint(3, (5,))
    j = jacobian(net, x, [p for p in net.parameters() if p.requires_grad])
    full = (j.mT @ output_hessians(net, x, "classification") @ j).sum(0)
    expected = output_covariance(j, full if structure == "full" else full.diag().diag(), 0.5)
    post = neural.laplace(
        net.to(device), batches(x, y, 4), layers="all", structure=structure, prior_precision=0.5
    )
    assert_close(post.output_moments(x)[1].cpu(), expected, rtol=1e-8, atol=1e-10)


def test_only_unusual_layers_go_row_by_row():
    build, inputs = ARCHITECTURES["convolutional"]
    post = neural.laplace(build(), [(inputs(), torch.zeros(5))], layers="all")
    slow = [part.parameters for part in post._weights.layout.parts if part.layer is None]
    assert slow == [["5.weight"], ["5.bias"]]


def test_kronecker_factors_of_deeper_layers_match_their_definition():
    net = nn.Sequential(nn.Conv1d(1, 2, 2), nn.Tanh(), nn.Flatten(), nn.Linear(6, 3)).double()
    net[-1].requires_grad_(False)
    x, y = torch.randn(7, 1, 4).double(), torch.randint(3, (7,))
    a = torch.stack([x[:, 0, :-1], x[:, 0, 1:], torch.ones(7, 3)], 2)  # (rows, places, ins)
    g = torch.einsum("nknot->nkot", torch.autograd.functional.jacobian(net[1:], net[0](x)))
    h = output_hessians(net, x, "classification")
    g_mean = torch.einsum("nkot,nkl,nlpt->op", g, h, g).contiguous() / 21
    curvature = torch.kron(g_mean, torch.einsum("nti,ntj->ij", a, a).contiguous())
    j = torch.einsum("nkot,nti->nkoi", g, a).flatten(2)
    post = neural.laplace(net, batches(x, y, 3), layers="all", prior_precision=0.5)
    assert_close(post.output_moments(x)[1], output_covariance(j, curvature, 0.5))


@pytest.mark.parametrize("structure", ["diagonal", "kronecker"])
def test_random_probes_for_many_outputs_approach_the_exact_result(structure, device, monkeypatch):
    net, x, y = trained(rows=400)
    settings = {"layers": "all", "structure": structure, "prior_precision": 1}
    exact = neural.laplace(net.to(device), [(x, y)], **settings)
    expected = exact.output_moments(x[:9])[1].diagonal(dim1=1, dim2=2)
    monkeypatch.setattr(linearised, "_FEW_OUTPUTS", 2)
    monkeypatch.setattr(linearised, "_WEIGHT_DRAWS", 800)
    post = neural.laplace(net, [(x, y)], **settings)
    found = post.output_moments(x[:9])[1].diagonal(dim1=1, dim2=2)
    # One fit's evidence has an sd of about 0.5.
    evidence = sum(
        neural.laplace(net, [(x, y)], seed=k, **settings).log_evidence for k in range(25)
    )
    assert evidence / 25 == pytest.approx(exact.log_evidence, abs=0.5)
    assert_close(found, expected, rtol=z_limit(found.numel()) * math.sqrt(2 / 800), atol=0)


@pytest.mark.parametrize("layers", ["last", "all"])
def test_validation_picks_the_least_held_out_log_loss(layers):
    net, x, y = trained(rows=90)
    fitting, held_out = [(x[:30], y[:30])], batches(x[30:], y[30:], 25)

    def fit(**settings):
        post = neural.laplace(net, fitting, layers=layers, **settings)
        return post, post.evaluate(held_out).loc["laplace", "log_loss"]

    best, loss = fit(validation=held_out)
    assert fit(prior_precision=best.prior_precision)[0].log_evidence == best.log_evidence
    assert loss <= min(fit(prior_precision=delta)[1] for delta in (0.1, 1, 10, 100, 1e4)) + 1e-3


def overfitted(outputs):
    """A network that is sure of all its 150 rows, on classes that are far apart."""
    y = torch.randint(max(outputs, 2), (450,))
    x = torch.randn(450, 8) + 5 * torch.eye(8)[y]
    net = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, outputs))
    optimiser = torch.optim.Adam(net.parameters(), 0.03)
    for _ in range(100):
        optimiser.zero_grad()
        nn.functional.cross_entropy(as_logits(net(x[:150])), y[:150]).backward()
        optimiser.step()
    return net, [(x[:150], y[:150])], [(x[150:], y[150:])]


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize(("layers", "outputs"), [("last", 4), ("all", 4), ("all", 1)])
def test_the_default_is_not_underconfident_at_zero_training_loss(layers, outputs, structure):
    net, training, held_out = overfitted(outputs)
    settings = {"layers": layers, "structure": structure}
    post, wide = (neural.laplace(net, training, temperature=t, **settings) for t in (None, 1))
    plain, found, _ = post.evaluate(held_out)["log_loss"]
    assert found < plain + 0.01 < wide.evaluate(held_out).loc["laplace", "log_loss"] - 0.05
    assert (post.prior_precision, post.log_evidence) == pytest.approx(
        (wide.prior_precision, wide.log_evidence)
    )
    x = held_out[0][0]
    assert_close(
        post.output_moments(x)[1], post.settings["temperature"] * wide.output_moments(x)[1]
    )


def test_a_posterior_that_is_nearly_gaussian_is_not_narrowed():
    x = torch.randn(2000, 5).double()
    y = torch.bernoulli(x.sum(1).sigmoid())
    mode = LogisticRegression(fit_intercept=False).fit(x, y).coef_[0]
    assert neural.laplace(linear(mode), [(x, y)]).settings["temperature"] == 1


@pytest.mark.parametrize("layers", ["last", "all"])
def test_the_temperature_does_not_depend_on_the_batches(layers, monkeypatch):
    monkeypatch.setattr(import_module("posteriori.neural.laplace"), "TRAINING_ROWS", 20)
    monkeypatch.setattr(last_layer, "_ROWS_PER_UPDATE", 10)
    net, [(x, y)], _ = overfitted(4)
    fits = [neural.laplace(net.double(), iter(batches(x, y, n)), layers=layers) for n in (3, 150)]
    assert fits[0].settings["temperature"] == pytest.approx(fits[1].settings["temperature"])
    assert fits[0].settings["temperature"] < 1


def test_a_final_log_softmax_changes_nothing():
    net, x, y = trained()
    logged = neural.laplace(nn.Sequential(net, nn.LogSoftmax(1)), [(x, y)])
    assert_close(logged.predict(x), neural.laplace(net, [(x, y)]).predict(x))


def test_a_network_that_does_not_end_in_its_last_layer_is_refused():
    net, x, y = trained()
    with pytest.raises(ModelError, match="layers='all'"):
        neural.laplace(nn.Sequential(net, nn.ReLU(inplace=True)), [(x, y)])


def test_settings_that_the_evidence_cannot_give_are_asked_for():
    x = torch.tensor([[1.0], [2.0]])
    with pytest.raises(DataError, match="Give noise_sd"):
        neural.laplace(linear([1.0]), [(x, x)], "regression")
    with pytest.raises(ModelError, match="give prior_precision"):
        neural.laplace(linear([0.0]), [(x, x)], "regression")
