"""Overfitted networks on simulated data, judged on rows that they have not seen."""

from functools import cache, partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from posteriori import calibration, neural
from posteriori.errors import DataError, UnreliableError
from posteriori.neural.held_out import error
from posteriori.neural.networks.network import Network
from tests.neural.problems import batches, jacobian, trained
from tests.neural.test_laplace import ARCHITECTURES

METHODS = {
    "last layer": neural.laplace,
    "all layers": partial(neural.laplace, layers="all"),
    "swag": partial(neural.swag, epochs=4, draws=8),
    "sgld": partial(neural.sgld, draws=5, epochs_per_draw=2),
    "ensemble": partial(neural.ensemble, members=2, epochs=60, learning_rate=0.03),
}
every_method = pytest.mark.parametrize("fit", METHODS.values(), ids=METHODS)


@cache
def overfitted(likelihood, rows=150, steps=120, settling_steps=0):
    """A network, and its training, validation and test batches."""
    torch.manual_seed(0)
    x = torch.randn(rows + 2500, 4)
    y = (x[:, 0].sin() + x[:, 1] * x[:, 2] / 2 + torch.randn(len(x)) / 2)[:, None]
    regression = likelihood == "regression"
    y, loss = (y, nn.MSELoss()) if regression else ((y[:, 0] > 0).long(), nn.CrossEntropyLoss())
    net = nn.Sequential(nn.Linear(4, 40), nn.ReLU(), nn.Linear(40, 1 if regression else 2))
    optimiser = torch.optim.Adam(net.parameters(), 0.03)
    for step in range(steps + settling_steps):
        if step == steps:  # large steps bounce about the minimum, by amounts that rounding decides
            optimiser.param_groups[0]["lr"] = 0.001
        optimiser.zero_grad()
        loss(net(x[:rows]), y[:rows]).backward()
        optimiser.step()
    cuts = [rows, rows + 500]
    return net, *([part] for part in zip(x.tensor_split(cuts), y.tensor_split(cuts), strict=True))


@every_method
@pytest.mark.parametrize("validated", [True, False])
def test_intervals_cover_new_rows(fit, validated):
    net, training, validation, test = overfitted("regression")
    post = fit(net, training, "regression", validation=validation if validated else None)
    plain, ours, scaled = (row for _, row in post.evaluate(test).iterrows())
    assert plain.coverage_95 < 0.75
    assert 0.9 < ours.coverage_95 < (0.98 if validated else 0.995)
    assert ours.log_loss < scaled.log_loss + (0.02 if validated else 0.1)
    near, far = (post.uncertainty(scale * test[0][0]).model.mean() for scale in (1, 10))
    assert far > 10 * near


@every_method
def test_a_validated_classifier_matches_temperature_scaling(fit, tmp_path):
    net, training, validation, test = overfitted("classification")
    post = fit(net, training, validation=iter(validation))
    scores = post.evaluate(test)
    plain, ours, scaled = scores.log_loss
    temperature = calibration.fit_temperature(net(validation[0][0]), validation[0][1])
    expected = calibration.log_loss(calibration.softmax(net(test[0][0]), temperature), test[0][1])
    assert scaled == pytest.approx(expected, abs=0.003)
    assert ours < expected + 0.01 < plain - 0.2
    post.save(tmp_path / "post")
    assert neural.load(tmp_path / "post", net).evaluate(test).equals(scores)


@every_method
def test_without_validation_a_classifier_is_no_worse_than_its_network(fit):
    net, training, _, test = overfitted("classification")
    plain, ours, scaled = fit(net, training).evaluate(test).log_loss
    assert max(ours, scaled) < plain + 0.005


def test_swag_does_not_undo_early_stopping():
    net, [training], _, test = overfitted("classification", rows=40, steps=8)
    guarded = neural.swag(net, batches(*training, 4))
    raw = neural.swag(net, batches(*training, 4), learning_rate=guarded.settings["learning_rate"])
    plain, ours, _ = guarded.evaluate(test).log_loss
    assert raw.settings["shift"] == 1
    assert ours < plain + 0.01 < raw.evaluate(test).loc["swag", "log_loss"]


@every_method
def test_validation_rows_without_an_error_leave_a_finite_temperature(fit):
    net, training, [(x, _)], _ = overfitted("classification")
    post = fit(net, training, validation=[(x[:20], net(x[:20]).argmax(1))])
    assert 0.2 < post.logit_temperature < 1.1


@every_method
def test_a_given_noise_is_kept(fit):
    net, training, validation, _ = overfitted("regression")
    assert fit(net, training, "regression", noise_sd=0.3, validation=validation).noise_sd == 0.3


@cache
def two_outputs(noise_sds):
    """A least-squares line for two outcomes, and its training, validation and test batches."""
    torch.manual_seed(0)
    x = torch.randn(3000, 2)
    y = (x + torch.randn(3000, 2)) * torch.tensor(noise_sds)
    net = nn.Linear(2, 2, bias=False)
    net.weight.data = torch.linalg.lstsq(x[:500], y[:500]).solution.T.contiguous()
    cuts = [500, 1000]
    return net, *([part] for part in zip(x.tensor_split(cuts), y.tensor_split(cuts), strict=True))


@every_method
@pytest.mark.parametrize("validated", [True, False])
def test_outputs_of_unequal_noise_each_get_their_own(fit, validated, tmp_path):
    net, training, validation, [(x, y)] = two_outputs((0.1, 1.0))
    post = fit(net, training, "regression", validation=validation if validated else None)
    mean, sd = post.predict(x)
    # An rms from 500 rows errs by 3.2%, and one from 2,000 by half that.
    assert_close(((y - mean) / sd).square().mean(0).sqrt(), torch.ones(2), atol=0.14, rtol=0)
    total, noise, model = post.uncertainty(x)
    assert_close(total, sd**2)
    assert_close(noise[0].sqrt(), post.noise_sd * torch.tensor(post.output_scales))
    assert_close(post.output_moments(x)[1].diagonal(dim1=1, dim2=2), model)
    post.save(tmp_path / "post")
    assert torch.equal(neural.load(tmp_path / "post", net).predict(x).sd, sd)


def test_outputs_share_a_noise_that_is_equal_or_given():
    net, training, validation, _ = two_outputs((1.0, 1.0))
    assert neural.laplace(net, training, "regression", validation=validation).output_scales is None
    net, training, validation, _ = two_outputs((0.1, 1.0))
    post = neural.laplace(net, training, "regression", noise_sd=1, validation=validation)
    assert post.output_scales is None


@every_method
def test_the_training_rows_are_refused_as_validation_rows(fit):
    net, [(x, y)], _, _ = overfitted("regression")
    loader = batches(x, y, 50, shuffle=True)
    for same in (loader, batches(x, y, 10), [(x, y)]):
        with pytest.raises(DataError, match="holds the training rows"):
            fit(net, loader, "regression", validation=same)


def test_samplers_may_split_one_data_set():
    net, _, [(x, y)], _ = overfitted("regression")
    first, second = (batches(x, y, 50, sampler=range(k, 500, 2)) for k in (0, 1))
    assert neural.laplace(net, first, "regression", validation=second).noise_sd > 0.5


def test_a_given_prior_is_kept_and_the_noise_fitted():
    net, training, validation, test = overfitted("regression")
    post = neural.laplace(net, training, "regression", prior_precision=3, validation=validation)
    assert post.prior_precision == 3
    assert 0.9 < post.evaluate(test).loc["laplace", "coverage_95"] < 0.98


@pytest.mark.parametrize("validated", [True, False])
def test_the_noise_follows_the_unit_of_the_targets(validated):
    net, *parts = overfitted("regression")
    scaled_net = nn.Sequential(net, nn.Linear(1, 1, bias=False).requires_grad_(False))
    sds = []
    for unit in (1, 1000):
        scaled_net[1].weight.fill_(unit)
        training, validation, test = ([(x, unit * y)] for [(x, y)] in parts)
        settings = {"layers": "all", "validation": validation if validated else None}
        sds.append(neural.laplace(scaled_net, training, "regression", **settings).predict(test).sd)
    assert_close(sds[1], 1000 * sds[0], rtol=1e-3, atol=0)


@pytest.mark.parametrize("fit", list(METHODS.values())[:3], ids=list(METHODS)[:3])
def test_a_network_that_memorises_its_rows_needs_validation(fit):
    net, training, validation, test = overfitted(
        "regression", rows=40, steps=1000, settling_steps=300
    )
    with pytest.raises(UnreliableError, match=r"memorises.*validation="):
        fit(net, training, "regression")
    post = fit(net, training, "regression", validation=validation)
    assert 0.9 < post.evaluate(test).coverage_95.iloc[1] < 0.98


def test_what_cannot_give_a_noise_is_refused(monkeypatch):
    net, training, [(x, y)], _ = overfitted("regression")
    with pytest.raises(DataError, match="at least 10"):
        neural.laplace(net, training, "regression", validation=[(x[:3], y[:3])])
    monkeypatch.setattr(error, "_MOST_ENTRIES", 100)
    with pytest.raises(UnreliableError, match=r"too large.*validation="):
        neural.laplace(net, training, "regression")


def test_a_network_frozen_after_training_still_counts_as_trained():
    net, training, _, _ = overfitted("regression")
    frozen = Network(net).module.requires_grad_(False)
    found, expected = (neural.laplace(n, training, "regression").noise_sd for n in (frozen, net))
    assert found == expected


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_kernel_is_that_of_the_explicit_jacobian(architecture, device):
    build, inputs = ARCHITECTURES[architecture]
    net, x, y = build().double(), inputs(), torch.randn(5, 3).double()
    j = jacobian(net, x, [p for p in net.parameters() if p.requires_grad])
    j = j.transpose(0, 1).flatten(0, 1)
    network = Network(net.to(device))
    kernel, targets = error._kernel(network, list(network.labelled(batches(x, y, 3))))
    assert_close(kernel, j @ j.T)
    assert_close(targets, (y - y.mean(0)).T.flatten())


def test_many_outputs_are_validated_by_their_variances(monkeypatch):
    net, x, y = trained(rows=200)
    settings = {"layers": "all", "validation": [(x[100:], y[100:])]}
    exact = neural.laplace(net, [(x[:100], y[:100])], **settings)
    monkeypatch.setattr("posteriori.neural.gaussian.linearised._FEW_OUTPUTS", 2)
    monkeypatch.setattr("posteriori.neural.gaussian.linearised._WEIGHT_DRAWS", 16)
    drawn = neural.laplace(net, [(x[:100], y[:100])], **settings)
    losses = [post.evaluate(settings["validation"]).log_loss.iloc[1] for post in (exact, drawn)]
    assert np.ptp(losses) < 0.02
