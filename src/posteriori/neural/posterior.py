"""The one result of every method: predictions, their uncertainty, scores, and saving."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from posteriori import storage
from posteriori.errors import DataError, ModelError, UnreliableWarning
from posteriori.neural.gaussian.last_layer import LastLayer
from posteriori.neural.gaussian.linearised import Linearised
from posteriori.neural.held_out.scales import Baseline, OutputScales, Scales
from posteriori.neural.held_out.validation import best_scale
from posteriori.neural.networks import memory
from posteriori.neural.networks.batches import (
    Inputs,
    Loader,
    as_batches,
    check_loader,
    with_progress,
)
from posteriori.neural.networks.network import Network, state_of
from posteriori.neural.networks.subsample import joined
from posteriori.neural.predictive.likelihoods import (
    MeanAndSd,
    NoiseSd,
    Uncertainty,
    check_finite,
    likelihood_named,
)
from posteriori.neural.predictive.outputs import Drawn, Outputs, Stretched
from posteriori.neural.sampling.draws import WeightDraws
from posteriori.neural.settings import check_positive
from posteriori.progress import progress_bar

if TYPE_CHECKING:
    import pandas as pd

_FILE_KIND = "network posterior"
Approximation = LastLayer | Linearised | WeightDraws
_APPROXIMATIONS: dict[str, type[Approximation]] = {
    LastLayer.kind: LastLayer,
    Linearised.kind: Linearised,
    WeightDraws.kind: WeightDraws,
}


@dataclass(frozen=True, eq=False)
class NetworkPosterior:
    """An approximate posterior over a network's weights. It holds its own copy of the network.

    Each `x` is a tensor or array, a dictionary, a tuple of arguments, or a loader of batches.
    Results are tensors on the network's device and of its dtype.
    """

    _weights: Approximation = field(repr=False)
    method: str
    likelihood: str
    settings: Mapping[str, float | str]
    noise_sd: float | None = None
    prior_precision: float | None = None
    log_evidence: float | None = None
    logit_temperature: float | None = None
    output_scales: OutputScales = None
    _baseline: Baseline = field(default=Baseline(), repr=False)

    @classmethod
    def of(
        cls,
        weights: Approximation,
        method: str,
        likelihood: str,
        settings: Mapping[str, float | str],
        scales: Scales,
        prior_precision: float | None = None,
        log_evidence: float | None = None,
    ) -> "NetworkPosterior":
        """The result of a method. To get one, call `laplace`, `swag`, `sgld` or `ensemble`."""
        if isinstance(weights, WeightDraws):
            settings = {**settings, **weights.blend._asdict()}
        return cls(
            weights,
            method,
            likelihood,
            settings,
            noise_sd=scales.noise_sd,
            prior_precision=prior_precision,
            log_evidence=log_evidence,
            logit_temperature=scales.logit_temperature,
            output_scales=scales.output_scales,
            _baseline=scales.baseline,
        )

    def predict(self, x: object, noise: bool = True) -> Any:
        """Class probabilities shaped (rows, classes), or a regression's `(mean, sd)`.

        With `noise=False`, `sd` is the uncertainty of the expected value alone.
        """
        model, noise_sd = likelihood_named(self.likelihood), self._noise_sds() * noise
        found = self._over(x, lambda outputs: model.predict(outputs, noise_sd))
        return MeanAndSd(*found) if self.likelihood == "regression" else found[0]

    def uncertainty(self, x: object) -> Uncertainty:
        """Each row's uncertainty, split into noise in the data and doubt about the weights."""
        model, noise_sd = likelihood_named(self.likelihood), self._noise_sds()
        return Uncertainty(*self._over(x, lambda outputs: model.uncertainty(outputs, noise_sd)))

    def abstain(self, x: object, risk: float) -> Tensor:
        """True for the rows whose best answer has an expected loss above `risk` (Chow's rule).

        The loss is the probability of a wrong class, or a regression's root mean squared error.
        """
        check_positive(risk=risk)
        if self.likelihood == "classification" and risk >= 1:
            raise ModelError(f"risk is {risk}, but is a probability of error, such as 0.05.")
        model, noise_sd = likelihood_named(self.likelihood), self._noise_sds()
        return self._over(x, lambda outputs: (model.risk(outputs, noise_sd) > risk,))[0]

    def output_moments(self, x: object) -> tuple[Tensor, Tensor]:
        """The posterior mean and covariance of each row's raw outputs, such as its logits."""

        def moments(outputs: Outputs) -> tuple[Tensor, Tensor]:
            size = 3 * outputs.mean.nbytes * outputs.mean.shape[1]
            memory.require(size, outputs.mean.device, "A covariance matrix for each row")
            return outputs.mean, outputs.covariance()

        mean, covariance = self._over(x, moments)
        return mean, covariance

    @torch.no_grad()
    def evaluate(self, loader: Loader) -> "pd.DataFrame":
        """Scores on held-out batches for the plain network, this posterior, and a baseline.

        The baseline, "temperature-scaled", is the plain network with its temperature or noise sd
        fitted on the validation rows, or on these very rows if there were none.
        """
        import pandas as pd

        check_loader(loader)
        network, model = self._weights.network, likelihood_named(self.likelihood)
        batches, rows = [], 0
        with progress_bar("Evaluating") as report:
            for inputs, targets in network.labelled(with_progress(loader, report)):
                plain = network(inputs).to(network.precise)
                check_finite(plain, rows)
                targets = model.shaped(targets, plain, rows)
                rows += len(plain)
                predictive = model.predict(self._outputs(inputs), self._noise_sds())
                batches.append([tensor.cpu() for tensor in (targets, plain, *predictive)])
        targets, plain, *ours = joined(batches)
        plug_in = Drawn(plain[None])
        scale = self._baseline.validated_scale or best_scale(model, plug_in, targets, 1.0)[0]
        scaled = plug_in if self.likelihood == "regression" else plug_in.times(1 / scale)
        training_noise_sd = self._baseline.training_noise_sd or self.noise_sd or 0.0
        predictions = {
            "plug-in": model.predict(plug_in, training_noise_sd),
            self.method: tuple(ours),
            "temperature-scaled": model.predict(scaled, scale),
        }
        scores = [model.scores(predictive, targets) for predictive in predictions.values()]
        return pd.DataFrame(scores, index=list(predictions))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the posterior and the network's weights, with no pickles and no training rows."""
        network = self._weights.network
        details, tensors = self._weights.saved()
        metadata = {
            "result": {
                "method": self.method,
                "likelihood": self.likelihood,
                "settings": self.settings,
                "noise_sd": self.noise_sd,
                "prior_precision": self.prior_precision,
                "log_evidence": self.log_evidence,
                "logit_temperature": self.logit_temperature,
                "output_scales": self.output_scales and list(self.output_scales),
                "baseline": list(self._baseline),
            },
            "approximation": self._weights.kind,
            "details": details,
            "arity": network.arity,
            "width": network.width,
            "uncertain": list(network.trainable()),
            "layers": _layer_kinds(network.module),
        }
        arrays = {f"network/{name}": x for name, x in state_of(network.module).items()}
        arrays |= {f"posterior/{name}": x for name, x in tensors.items()}
        storage.save(path, _FILE_KIND, metadata, {k: _as_array(x) for k, x in arrays.items()})

    def _factors(self) -> Tensor:
        network = self._weights.network
        return torch.tensor(self.output_scales, dtype=network.precise, device=network.device)

    def _noise_sds(self) -> NoiseSd:
        noise_sd = self.noise_sd or 0.0
        return noise_sd * self._factors() if self.output_scales else noise_sd

    def _outputs(self, inputs: Inputs) -> Outputs:
        outputs = self._weights.outputs(inputs)
        if self.output_scales:
            return Stretched(outputs, self._factors())
        return outputs.times(1 / self.logit_temperature) if self.logit_temperature else outputs

    def _over(
        self, x: object, function: Callable[[Outputs], tuple[Tensor, ...]]
    ) -> tuple[Tensor, ...]:
        """Apply a function to the outputs of every batch, and join the results."""
        network = self._weights.network
        results, rows = [], 0
        with progress_bar("Predicting") as report, torch.inference_mode(False), torch.no_grad():
            for entries in as_batches(x, network.arity, report):
                outputs = self._outputs(network.inputs(entries))
                check_finite(outputs.mean, rows)
                rows += len(outputs.mean)
                found = function(outputs)
                results.append([t.to(network.dtype) if t.is_floating_point() else t for t in found])
        if not results:
            raise DataError("There are no batches to predict.")
        return joined(results)


def load(path: str | os.PathLike[str], net: nn.Module) -> NetworkPosterior:
    """Read a saved posterior. `net` gives the architecture, device and dtype, but no weights."""
    saved = storage.load(path, _FILE_KIND)
    metadata, network = saved.metadata, Network(net)
    groups: dict[str, dict[str, Tensor]] = {"network": {}, "posterior": {}}
    for key, array in saved.arrays.items():
        group, _, name = key.partition("/")
        tensor = torch.from_numpy(array)
        dtype = network.precise if tensor.dtype == torch.float64 else tensor.dtype
        groups[group][name] = tensor.to(network.device, dtype)

    state = state_of(network.module)
    for name in sorted(state.keys() | groups["network"].keys()):
        here, there = (
            f"shape {tuple(tensors[name].shape)}" if name in tensors else "no such tensor"
            for tensors in (state, groups["network"])
        )
        if here != there:
            raise ModelError(
                f"'{path}' was saved for another architecture: for {name!r} it has {there}, and "
                f"this network has {here}. Build the network as it was when fitted."
            )
        state[name].detach().copy_(groups["network"][name])
    if metadata["layers"] != (kinds := _layer_kinds(network.module)):
        changed = sorted({*metadata["layers"]} ^ {*kinds})
        warnings.warn(
            f"'{path}' was saved for a network with other kinds of layer ({', '.join(changed)}). "
            "Predictions are wrong unless both compute the same function.",
            UnreliableWarning,
            stacklevel=2,
        )
    for name, parameter in network.module.named_parameters():
        parameter.requires_grad_(name in metadata["uncertain"])
    network.arity, network.width = metadata["arity"], metadata["width"]
    approximation = _APPROXIMATIONS[metadata["approximation"]]
    weights = approximation.restore(network, metadata["details"], groups["posterior"])
    result = metadata["result"]
    return NetworkPosterior(
        weights,
        method=result["method"],
        likelihood=result["likelihood"],
        settings=result["settings"],
        noise_sd=result["noise_sd"],
        prior_precision=result["prior_precision"],
        log_evidence=result["log_evidence"],
        logit_temperature=result.get("logit_temperature"),
        output_scales=tuple(result.get("output_scales") or ()) or None,
        _baseline=Baseline(*result.get("baseline", ())),
    )


def _layer_kinds(module: nn.Module) -> list[str]:
    leaves = ((name, part) for name, part in module.named_modules() if not [*part.children()])
    return [f"{name}: {type(part).__name__}" for name, part in leaves]


def _as_array(tensor: Tensor) -> np.ndarray:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
