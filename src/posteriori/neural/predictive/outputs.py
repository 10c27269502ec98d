"""Distributions of a network's outputs for a batch: draws, or a Gaussian per row."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from posteriori.neural.networks.memory import CHUNK_ENTRIES

_GAUSSIAN_DRAWS = 256
_MOST_CLASSES_BY_DRAWS = 128  # beyond this, the draws cost a good part of a forward pass


def as_logits(outputs: Tensor) -> Tensor:
    """One logit per class along the second axis; a single output is the log odds of class 1."""
    return outputs if outputs.shape[1] > 1 else torch.cat([torch.zeros_like(outputs), outputs], 1)


class Outputs(ABC):
    """`mean` and `variance()` are shaped (rows, outputs), `covariance()` has outputs twice."""

    mean: Tensor

    @abstractmethod
    def variance(self) -> Tensor: ...

    @abstractmethod
    def covariance(self) -> Tensor: ...

    @abstractmethod
    def covariance_with(self, chosen: Tensor) -> Tensor:
        """The covariance of each output with one output that is chosen for each row."""

    @abstractmethod
    def draws(self) -> Iterator[Tensor]:
        """Blocks of draws, each shaped (rows, outputs, draws)."""

    def probabilities(self) -> Tensor:
        """The expected softmax."""
        total = self.mean.new_zeros(())
        for block in self.draws():
            total = total + as_logits(block).softmax(1).sum(2)
        return total / total.sum(1, keepdim=True)


class Drawn(Outputs):
    """Outputs under each of some draws of the weights."""

    def __init__(self, values: Tensor) -> None:
        self.values, self.mean = values, values.mean(0)

    def variance(self) -> Tensor:
        return self.values.var(0, correction=0)

    def covariance(self) -> Tensor:
        centred = self.values - self.mean
        return torch.einsum("snk,snl->nkl", centred, centred) / len(centred)

    def covariance_with(self, chosen: Tensor) -> Tensor:
        centred = self.values - self.mean
        return (centred * centred.take_along_dim(chosen[None, :, None], 2)).mean(0)

    def draws(self) -> Iterator[Tensor]:
        yield self.values.permute(1, 2, 0)


class _Gaussian(Outputs):
    @abstractmethod
    def _centred_variance(self) -> Tensor:
        """Var(f_c - mean of f). Softmax ignores a common shift, which keeps its prior variance."""

    def _standard_draws(self) -> tuple[Tensor, ...]:
        z = _normal_points(self.mean.shape[1]).to(self.mean)
        return z.split(max(1, CHUNK_ENTRIES // 16 // max(1, self.mean.numel())), dim=1)

    def probabilities(self) -> Tensor:
        if self.mean.shape[1] <= _MOST_CLASSES_BY_DRAWS:
            return super().probabilities()
        # MacKay's probit rule, E sigmoid(f) ≈ sigmoid(mean / sqrt(1 + π variance / 8)), by class.
        shrink = (1 + math.pi / 8 * self._centred_variance().clamp(min=0)).rsqrt()
        return ((self.mean - self.mean.mean(1, keepdim=True)) * shrink).softmax(1)


@lru_cache(maxsize=4)
def _normal_points(size: int) -> Tensor:
    """Evenly spread pairs ±z as columns. Every row gets the same, so batching changes nothing."""
    count = _GAUSSIAN_DRAWS // 2
    if size <= _MOST_CLASSES_BY_DRAWS:
        uniform = SobolEngine(size, scramble=True, seed=0).draw(count, dtype=torch.float64).T
        # Placed so in their strata, the points and their mirrors make each margin an even grid.
        z = torch.special.ndtri(((uniform * count).floor() + 0.25) / count)
    else:
        z = torch.randn(size, count, generator=torch.Generator().manual_seed(0))
    return torch.cat([z, -z], dim=1)


@dataclass
class DenseGaussian(_Gaussian):
    """A Gaussian with a covariance matrix for each row."""

    mean: Tensor
    matrix: Tensor

    def variance(self) -> Tensor:
        return self.matrix.diagonal(dim1=1, dim2=2)

    def covariance(self) -> Tensor:
        return self.matrix

    def covariance_with(self, chosen: Tensor) -> Tensor:
        return self.matrix.take_along_dim(chosen[:, None, None], 1)[:, 0]

    def _centred_variance(self) -> Tensor:
        with_mean = self.matrix.mean(2)
        return self.variance() - 2 * with_mean + with_mean.mean(1, keepdim=True)

    def draws(self) -> Iterator[Tensor]:
        # A little more variance lets a singular matrix be factored.
        limits = torch.finfo(self.matrix.dtype)
        extra = self.variance() * limits.eps**0.5 + limits.tiny**0.5
        root = torch.linalg.cholesky(self.matrix + extra.diag_embed())
        return (self.mean[..., None] + root @ z for z in self._standard_draws())


@dataclass
class RotatedGaussian(_Gaussian):
    """Covariance V diag(w) V' with one orthogonal V for all rows; None is the identity."""

    mean: Tensor
    basis: Tensor | None
    weights: Tensor

    def variance(self) -> Tensor:
        return self.weights if self.basis is None else self.weights @ self.basis.square().T

    def covariance(self) -> Tensor:
        if self.basis is None:
            return self.weights.diag_embed()
        return (self.basis * self.weights[:, None]) @ self.basis.T

    def covariance_with(self, chosen: Tensor) -> Tensor:
        if self.basis is None:
            return self.weights * torch.nn.functional.one_hot(chosen, self.weights.shape[1])
        return (self.basis[chosen] * self.weights) @ self.basis.T

    def _centred_variance(self) -> Tensor:
        w, classes = self.weights, self.weights.shape[1]
        if self.basis is None:
            return w * (1 - 2 / classes) + w.sum(1, keepdim=True) / classes**2
        return w @ (self.basis - self.basis.mean(0)).square_().T

    def draws(self) -> Iterator[Tensor]:
        for z in self._standard_draws():
            scaled = self.weights.sqrt()[..., None] * z
            if self.basis is not None:
                scaled = torch.einsum("kl,nls->nks", self.basis, scaled)
            yield self.mean[..., None] + scaled
