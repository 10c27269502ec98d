"""A network on CUDA, with its batches on the CPU, against the same network on the CPU."""

import copy
import warnings

import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.testing import assert_close

from posteriori import neural
from posteriori.errors import ModelError
from tests.neural.problems import batches, trained
from tests.neural.test_laplace import ARCHITECTURES, STRUCTURES, Text
from tests.neural.test_posterior import both_likelihoods, every_method

pytestmark = [
    pytest.mark.usefixtures("cuda"),
    # PyTorch gives this one at the first backward pass of any process that begins with a product.
    pytest.mark.filterwarnings("error::UserWarning", "ignore:Attempting to run cuBLAS"),
]
every_structure = pytest.mark.parametrize("structure", STRUCTURES)
both_layers = pytest.mark.parametrize("layers", ["last", "all"])


def on_both(fit, net, *arguments, **settings):
    return [fit(each, *arguments, **settings) for each in (copy.deepcopy(net).cuda(), net)]


@every_structure
@both_layers
@both_likelihoods
@pytest.mark.parametrize("validated", [False, True])
def test_laplace_equals_the_cpu_result(structure, layers, likelihood, validated):
    net, x, y = trained(likelihood, rows=90)
    loader = batches(x[:60], y[:60], 25, pin_memory=True)
    settings = {"layers": layers, "structure": structure}
    settings["validation"] = [(x[60:], y[60:])] if validated else None
    gpu, cpu = on_both(neural.laplace, net.double(), loader, likelihood, **settings)
    assert gpu.prior_precision == pytest.approx(cpu.prior_precision)
    assert gpu.log_evidence == pytest.approx(cpu.log_evidence)
    assert_close(gpu.output_moments(x), cpu.output_moments(x), check_device=False)
    assert_close(gpu.predict(x), cpu.predict(x), check_device=False)
    assert_close(gpu.uncertainty(x), cpu.uncertainty(x), check_device=False)
    assert_allclose(gpu.evaluate(loader), cpu.evaluate(loader), rtol=1e-7, atol=1e-7)


@every_structure
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_single_precision_kernels_agree_with_the_cpu(architecture, structure):
    build, inputs = ARCHITECTURES[architecture]
    x, settings = inputs(), {"layers": "all", "structure": structure, "prior_precision": 1}
    gpu, cpu = on_both(neural.laplace, build(), [(x, torch.arange(5) % 3)], **settings)
    assert gpu._weights.layout == cpu._weights.layout
    found, expected = (post.output_moments(x)[1].cpu() for post in (gpu, cpu))
    assert (found - expected).norm() < 0.01 * expected.norm()  # TF32 keeps three digits


@every_method
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("architecture", ["convolutional", "text"])
def test_every_method_runs_on_cudnn_without_a_warning(fit, architecture, dtype):
    build, inputs = ARCHITECTURES[architecture]
    if dtype == torch.bfloat16:  # PyTorch cannot put such weights in one block, in any network
        warnings.filterwarnings("ignore", "RNN module weights")
    x = torch.cat([inputs() for _ in range(6)])
    post = fit(build().to("cuda", dtype), batches(x, torch.arange(30) % 3, 10), seed=0)
    probs = post.predict(x)
    assert (probs.device.type, probs.dtype) == ("cuda", dtype)
    assert_close(probs.sum(1), probs.new_ones(30))


@every_method
def test_a_file_moves_between_devices(fit, tmp_path):
    tokens = torch.randint(5, (12, 3))
    loader = batches(tokens, tokens[:, -1] % 3, 6)
    for post, other in zip(on_both(fit, Text().double(), loader), ["cpu", "cuda"], strict=True):
        post.save(tmp_path / other)
        moved = neural.load(tmp_path / other, Text().to(other, torch.float64)).predict(tokens)
        assert moved.device.type == other
        assert_close(moved, post.predict(tokens), check_device=False)


@every_method
def test_batches_may_be_on_either_device(fit):
    net, x, y = trained()
    for where, there in [("cuda", "cpu"), ("cpu", "cuda")]:
        near, far = ([(x.to(each), y.to(each))] for each in (where, there))
        expected = fit(net.to(where), near, seed=1).predict(near)
        assert_close(fit(net, far, seed=1).predict(far), expected)


def test_an_ensemble_gathers_members_from_both_devices():
    (first, x, y), (second, _, _) = trained(), trained()
    expected = neural.ensemble([first, second], [(x, y)]).predict(x)
    found = neural.ensemble([first.cuda(), second], [(x, y)]).predict(x)
    assert_close(found, expected.cuda())


def test_the_memory_that_counts_is_the_cards():
    loader = [(torch.ones(2, 2000), torch.zeros(2))]
    with pytest.raises(ModelError, match="is free on cuda:0"):
        neural.laplace(nn.Linear(2000, 1000).cuda(), loader, structure="full")
