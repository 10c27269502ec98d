"""Distributions of a network's outputs for a batch: draws, or a Gaussian per row."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from posteriori.neural.networks.memory import CHUNK_ENTRIES

_GAUSSIAN_DRAWS = 256  # quasi-random; a probability is then within about 0.03 of the integral
_COARSE_DRAWS = 32  # enough to compare settings, which all get the same draws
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

    @abstractmethod
    def times(self, factor: float) -> "Outputs":
        """The distribution of the outputs multiplied by a number."""

    def coarse(self) -> "Outputs":
        """A stand-in whose class probabilities are quicker to find, for use in a search."""
        return self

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

    def times(self, factor: float) -> Outputs:
        return Drawn(factor * self.values)

    def probabilities(self) -> Tensor:
        # Rows lie along the last axis, since a softmax over a few adjacent numbers is slow.
        return as_logits(self.values.mT).softmax(1).mean(0).T


class Stretched(Outputs):
    """Other outputs, each with its deviations from the mean multiplied by a factor of its own."""

    def __init__(self, inner: Outputs, factors: Tensor) -> None:
        self.inner, self.factors, self.mean = inner, factors, inner.mean

    def variance(self) -> Tensor:
        return self.inner.variance() * self.factors**2

    def covariance(self) -> Tensor:
        return self.inner.covariance() * self.factors.outer(self.factors)

    def covariance_with(self, chosen: Tensor) -> Tensor:
        return self.inner.covariance_with(chosen) * self.factors[chosen].outer(self.factors)

    def draws(self) -> Iterator[Tensor]:
        mean, factors = self.mean[..., None], self.factors[:, None]
        return (mean + factors * (block - mean) for block in self.inner.draws())

    def times(self, factor: float) -> Outputs:
        return Stretched(self.inner.times(factor), self.factors)


class _Gaussian(Outputs):
    @abstractmethod
    def _centred_variance(self) -> Tensor:
        """Var(f_c - mean of f). Softmax ignores a common shift, which keeps its prior variance."""

    @abstractmethod
    def _transform(self) -> Callable[[Tensor], Tensor]:
        """The function from standard normal columns to deviations, (rows, outputs, draws)."""

    def draws(self) -> Iterator[Tensor]:
        z = _normal_points(self.mean.shape[1], _GAUSSIAN_DRAWS).to(self.mean)
        blocks = z.split(max(1, CHUNK_ENTRIES // 16 // max(1, self.mean.numel())), dim=1)
        transform = self._transform()
        return (self.mean[..., None] + transform(block) for block in blocks)

    def coarse(self) -> Outputs:
        if self.mean.shape[1] > _MOST_CLASSES_BY_DRAWS:
            return RotatedGaussian(self.mean, None, self._centred_variance().clamp(min=0))
        z = _normal_points(self.mean.shape[1], _COARSE_DRAWS).to(self.mean)
        values = self.mean[..., None] + self._transform()(z)
        return Drawn(values.permute(2, 1, 0).contiguous().mT)

    def probabilities(self) -> Tensor:
        if self.mean.shape[1] <= _MOST_CLASSES_BY_DRAWS:
            return super().probabilities()
        # MacKay's probit rule, E sigmoid(f) ≈ sigmoid(mean / sqrt(1 + π variance / 8)), by class.
        shrink = (1 + math.pi / 8 * self._centred_variance().clamp(min=0)).rsqrt()
        return ((self.mean - self.mean.mean(1, keepdim=True)) * shrink).softmax(1)


@lru_cache(maxsize=8)
def _normal_points(size: int, draws: int) -> Tensor:
    """Evenly spread pairs ±z as columns. Every row gets the same, so batching changes nothing."""
    count = draws // 2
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

    def times(self, factor: float) -> Outputs:
        return DenseGaussian(factor * self.mean, factor**2 * self.matrix)

    def _transform(self) -> Callable[[Tensor], Tensor]:
        # A little more variance lets a singular matrix be factored.
        limits = torch.finfo(self.matrix.dtype)
        extra = self.variance() * limits.eps**0.5 + limits.tiny**0.5
        return torch.linalg.cholesky(self.matrix + extra.diag_embed()).matmul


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

    def times(self, factor: float) -> Outputs:
        return RotatedGaussian(factor * self.mean, self.basis, factor**2 * self.weights)

    def _transform(self) -> Callable[[Tensor], Tensor]:
        sds, basis = self.weights.sqrt()[..., None], self.basis
        if basis is None:
            return sds.mul
        return lambda z: torch.einsum("kl,nls->nks", basis, sds * z)
