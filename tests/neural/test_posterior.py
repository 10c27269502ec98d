"""One contract, run over every method."""

import copy
import subprocess
import sys
from collections import UserDict
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics
from torch import nn
from torch.testing import assert_close
from torch.utils.data import TensorDataset

from posteriori import neural
from posteriori.errors import DataError, ModelError, UnreliableWarning
from tests.neural.problems import batches, trained
from tests.neural.test_laplace import Text

METHODS = {
    "last layer": neural.laplace,
    "last layer, full": partial(neural.laplace, structure="full"),
    "all layers": partial(neural.laplace, layers="all"),
    "swag": partial(neural.swag, epochs=3, draws=3),
    "sgld": partial(neural.sgld, draws=2, epochs_per_draw=1),
    "ensemble": partial(neural.ensemble, members=2, epochs=5, learning_rate=0.2),
}
every_method = pytest.mark.parametrize("fit", METHODS.values(), ids=METHODS)
both_likelihoods = pytest.mark.parametrize("likelihood", ["classification", "regression"])
assert_same = partial(assert_close, rtol=0, atol=0)


@every_method
def test_the_network_and_the_generator_are_left_alone(fit, device):
    net, x, y = trained()
    net.to(device)[1].eval()

    def snapshot():
        flags = [m.training for m in net.modules()] + [p.requires_grad for p in net.parameters()]
        hooks = [len(m._forward_hooks) + len(m._forward_pre_hooks) for m in net.modules()]
        grads = [p.grad for p in net.parameters()]
        generator = torch.cuda.get_rng_state() if device == "cuda" else None
        return copy.deepcopy(
            [net.state_dict(), flags, hooks, grads, torch.get_rng_state(), generator]
        )

    before = snapshot()
    post = fit(net, batches(x, y, 20, shuffle=True), seed=1)
    first = post.predict(x)
    assert_same(snapshot(), before)
    assert_close(fit(net, batches(x, y, 20, shuffle=True), seed=1).predict(x), first)
    net[0].weight.data.zero_()
    assert_same(post.predict(x), first)


@every_method
@both_likelihoods
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_results_follow_the_network_and_survive_saving(fit, likelihood, dtype, device, tmp_path):
    net, x, y = trained(likelihood)
    post = fit(net.to(device, dtype), batches(x, y, 20), likelihood)
    total, noise, model = post.uncertainty(x)
    assert (total.dtype, total.device.type, total.requires_grad) == (dtype, device, False)
    assert_close(total, noise + model)
    assert model.min() >= 0 and model.max() > 0
    post.save(tmp_path / "post")
    blank = trained(likelihood)[0].to(device, dtype)
    loaded = neural.load(tmp_path / "post", blank)
    assert repr(loaded) == repr(post)
    assert_same(loaded.predict(x), post.predict(x))
    if dtype == torch.float64:
        moved = neural.load(tmp_path / "post", blank.to("cpu", torch.float32)).predict(x)
        assert_close(
            moved, post.predict(x), check_device=False, check_dtype=False, rtol=0, atol=1e-4
        )


@every_method
def test_every_form_of_input_gives_the_same_probabilities(fit):
    net, x, y = trained()
    with torch.inference_mode():
        post = fit(net, [(x.clone(), y.clone())])
        whole = post.predict(x.clone())
    assert_close(whole.sum(1), torch.ones(48))
    assert (whole.argmax(1) == y).float().mean() > 0.6
    for form in (x.numpy(), x.tolist(), batches(x, y, 7), list(x.split(47)), {"image": x}, (x,)):
        assert_close(post.predict(form), whole)


class Mixed(nn.Sequential):
    def forward(self, x):
        with torch.autocast(x.device.type):
            hidden = self[1](self[0](x))
        return self[3](self[2](hidden.float()))


@every_method
def test_autocast_around_the_call_or_inside_the_network(fit, device):
    net, x, y = trained()
    expected = fit(net.to(device), [(x, y)], seed=1).predict(x)
    with torch.autocast(device):
        found = fit(net, [(x, y)], seed=1).predict(x)
    assert_close(found, expected, rtol=0, atol=0.02)
    mixed = fit(Mixed(*net), [(x, y)], seed=1).predict(x)
    assert (mixed - expected).abs().mean() < 0.03


class Wrapped(nn.Module):
    """Takes and returns what a Hugging Face classifier does."""

    def __init__(self, net, wrap):
        super().__init__()
        self.net, self.wrap = net, wrap

    def forward(self, values, mask, labels=None):
        assert labels is None
        return self.wrap(logits=self.net(values * mask))


@every_method
@pytest.mark.parametrize("wrap", [dict, SimpleNamespace, lambda logits: (logits, None)])
def test_dictionaries_and_several_inputs(fit, wrap):
    net, x, y = trained()
    expected = fit(net, [(x, y)], seed=1).predict(x)
    mask = torch.full_like(x, 2, dtype=torch.long)
    batch = UserDict(values=x / 2, mask=mask, labels=y, id=["a"] * 48)
    assert_close(fit(Wrapped(net, wrap), [batch], seed=1).predict(batch), expected)
    post = fit(Wrapped(net, wrap), [(x / 2, mask, y)], seed=1)
    assert_close(post.predict([(x / 2, mask)]), expected)


@every_method
def test_attention_and_recurrence(fit, device):
    tokens = torch.randint(5, (12, 3))
    post = fit(Text().to(device), batches(tokens, tokens[:, -1] % 3, 6))
    assert post.uncertainty(tokens).model.min() > 0


@every_method
def test_one_squeezed_logit_is_two_classes(fit):
    net, x, y = trained(outputs=2)
    single = nn.Sequential(net, nn.Linear(2, 1, bias=False))
    single[1].weight.data[0] = torch.tensor([-1, 1])
    single.register_forward_hook(lambda module, inputs, output: output.squeeze())
    probs = fit(single, batches(x, y.float(), 47)).predict(x)
    assert probs.shape == (48, 2)
    assert (probs.argmax(1) == y).float().mean() > 0.7


def test_scores_match_scikit_learn_and_scipy():
    net, x, y = trained()
    post = neural.laplace(net, [(x, y)])
    both = (net.eval()(x).detach().softmax(1), post.predict(x))
    expected = [metrics.log_loss(y, probs.numpy()) for probs in both]
    assert post.evaluate(batches(x, y, 9, shuffle=True))["log_loss"].tolist()[:2] == pytest.approx(
        expected
    )
    assert_same(post.abstain(x, risk=0.3), both[1].amax(1) < 0.7)

    net, x, y = trained("regression")
    post = neural.laplace(net, [(x, y)], "regression")
    scores, normal = post.evaluate(batches(x, y, 9)).loc["laplace"], stats.norm(*post.predict(x))
    assert scores["log_loss"] == pytest.approx(-normal.logpdf(y).mean())
    assert scores["coverage_50"] == np.mean(abs(normal.cdf(y) - 0.5) < 0.25)


@every_method
def test_bad_data_are_named(fit):
    net, x, y = trained()
    holed, wrong = x.clone(), y.clone()
    holed[30, 1], wrong[31] = torch.nan, 3
    for loader, message in [
        (batches(holed, y, 20), "output is nan in row 30"),
        (batches(x, wrong, 20), "target is 3 in row 31 .* 0 to 2"),
        ([(x, nn.functional.one_hot(y))], "argmax"),
        ((x, y), r"pass \[\(x, y\)\]"),
        (TensorDataset(x, y), "DataLoader"),
        ([], "no batches"),
    ]:
        with pytest.raises(DataError, match=message):
            fit(net, loader)
    with pytest.raises(DataError, match="one target for each output"):
        fit(net, [(x, y)], "regression")
    with pytest.raises(DataError, match="nan in row 30"):
        fit(net, [(x, y)]).predict(batches(holed, y, 20))
    with pytest.raises(ModelError, match="Did you mean 'regression'"):
        fit(net, [(x, y)], "regresion")


@every_method
def test_probabilities_are_not_taken_for_logits(fit):
    net, x, y = trained()
    with pytest.raises(ModelError, match="final softmax or sigmoid"):
        fit(nn.Sequential(net, nn.Softmax(1)), [(x, y)])
    with pytest.raises(ModelError, match="final softmax or sigmoid"):
        fit(nn.Sequential(net, nn.Linear(3, 1), nn.Sigmoid()), [(x, y > 0)])


@every_method
@pytest.mark.parametrize("features", [2, 4])
def test_an_example_without_a_row_axis_is_refused(fit, features):
    x = torch.randn(20, features)
    post = fit(nn.Linear(features, 4), [(x, x.argmax(1))])
    with pytest.raises(DataError, match=r"pass x\[None\]"):
        post.predict(x[0])


@every_method
def test_sparse_embeddings(fit):
    net = nn.Sequential(nn.Embedding(3, 2, sparse=True), nn.Linear(2, 3))
    tokens = torch.arange(12) % 3
    assert fit(net, [(tokens, tokens)]).uncertainty(tokens).model.min() > 0


def test_a_layer_without_second_derivatives_is_named():
    net, tokens = nn.Sequential(nn.EmbeddingBag(3, 2), nn.Linear(2, 3)), torch.randint(3, (9, 2))
    with pytest.raises(ModelError, match=r"embedding_bag.*Freeze"):
        neural.sgld(net, [(tokens, tokens[:, 0])])
    net[0].requires_grad_(False)
    assert METHODS["sgld"](net, [(tokens, tokens[:, 0])]).predict(tokens).shape == (9, 3)


def test_a_generator_serves_only_a_single_pass():
    net, x, y = trained()
    assert neural.laplace(net, iter([(x, y)])).predict(x).shape == (48, 3)
    with pytest.raises(DataError, match="only once"):
        neural.swag(net, iter([(x, y)]))


def test_loading_checks_the_architecture(tmp_path):
    net, x, y = trained()
    neural.laplace(net, [(x, y)]).save(tmp_path / "post")
    with pytest.raises(ModelError, match=r"'3.bias' it has shape \(3,\).*shape \(2,\)"):
        neural.load(tmp_path / "post", trained(outputs=2)[0])
    net[2] = nn.ReLU()
    with pytest.warns(UnreliableWarning, match="2: ReLU, 2: Tanh"):
        neural.load(tmp_path / "post", net)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("last", [0.4111859, 0.5888141]),
        ("all", [-0.1090177, 0.2722315, 0.2699085, 0.2730694]),
        ("swag", [-0.1294838, 0.283506, 0.2209653, 0.2208731]),
    ],
)
def test_a_file_of_an_earlier_release_predicts_as_it_did(name, expected):
    net = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 2))
    post = neural.load(Path(__file__).parent / "released" / f"{name}.posteriori", net)
    found = post.predict([[0.5, -1.0]])
    assert torch.cat([*found], -1).flatten().tolist() == pytest.approx(expected, abs=1e-6)
    targets = torch.arange(4) % 2 if name == "last" else torch.randn(4, 2)
    assert np.isfinite(post.evaluate([(torch.randn(4, 2), targets)]).log_loss).all()


def test_without_pytorch_the_extra_is_named():
    script = "import sys; sys.modules['torch'] = None; import posteriori.neural"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "'neural' extra" in result.stderr
