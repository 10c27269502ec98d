"""Curvature of one matrix of weights, held in the basis where it is diagonal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Factors(NamedTuple):
    """Gradients with respect to a weight matrix, as Σ_t g_t a_t' over the places t it is used.

    `g` is shaped (directions, rows, places, outs) and `a` is (rows, places, ins).
    """

    g: Tensor
    a: Tensor

    @classmethod
    def flat(cls, gradients: Tensor) -> "Factors":
        """Gradients shaped (directions, rows, weights), as a matrix of one column."""
        return cls(gradients[:, :, None], gradients.new_ones(gradients.shape[1], 1, 1))

    def multiplied(self) -> Tensor:
        """The gradients, shaped (directions, rows, outs, ins)."""
        return torch.einsum("knto,nti->knoi", self.g, self.a)


class Block(NamedTuple):
    """The matrix (L ⊗ R) diag(values) (L ⊗ R)', with `values` shaped (outs, ins).

    L and R are orthogonal, or both None for a diagonal matrix. As the likelihood's curvature, with
    a prior precision δ, it gives the posterior covariance Σ, whose values are 1 / (values + δ).
    """

    values: Tensor
    left: Tensor | None = None
    right: Tensor | None = None

    @classmethod
    def kronecker(cls, g_mean: Tensor, a_sum: Tensor) -> "Block":
        """G ⊗ A."""
        (g, left), (a, right) = _eigh(g_mean), _eigh(a_sum)
        return cls(torch.outer(g, a), left, right)

    def output_weights(self, a: Tensor, priors: Sequence[float]) -> Iterator[Tensor]:
        """For each δ, the w in Cov(Wa) = L diag(w) L'."""
        squares = _rotated(a, self.right).square()
        return (squares @ (self.values + prior).reciprocal_().T for prior in priors)

    def output_covariances(self, factors: Factors, priors: Sequence[float]) -> Tensor:
        """J Σ J' for each δ, shaped (priors, rows, directions, directions)."""
        g = _rotated(factors.g, self.left)
        if g.shape[2] == 1:
            j, weights = g[:, :, 0], self.output_weights(factors.a[:, 0], priors)
        else:
            j = Factors(g, _rotated(factors.a, self.right)).multiplied().flatten(2)
            weights = ((self.values + prior).reciprocal_().flatten() for prior in priors)
        return torch.stack([torch.einsum("knp,lnp->nkl", j * w, j) for w in weights])

    def draw(self, prior: float, generator: torch.Generator) -> Tensor:
        """A draw with covariance Σ and mean 0. The generator is the CPU's, for any device."""
        z = torch.randn(self.values.shape, generator=generator).to(self.values)
        z *= (self.values + prior).rsqrt_()
        return z if self.left is None or self.right is None else self.left @ z @ self.right.T

    def named(self, prefix: str) -> dict[str, Tensor]:
        """The tensors to save."""
        tensors = {"values": self.values, "left": self.left, "right": self.right}
        return {prefix + key: tensor for key, tensor in tensors.items() if tensor is not None}

    @classmethod
    def from_named(cls, tensors: Mapping[str, Tensor], prefix: str, dtype: torch.dtype) -> "Block":
        """The inverse of `named`."""
        values = tensors[f"{prefix}values"].to(dtype)
        if f"{prefix}left" not in tensors:
            return cls(values)
        return cls(values, tensors[f"{prefix}left"].to(dtype), tensors[f"{prefix}right"].to(dtype))


class Curvature:
    """Sums of squared gradients over batches: their diagonal, or Kronecker factors.

    The factors are those of Martens and Grosse (2015). They are exact for a matrix of one column.
    """

    def __init__(self, diagonal: bool) -> None:
        self.diagonal = diagonal
        self.sums: list[Tensor] = []
        self.terms = 0

    def add(self, factors: Factors) -> None:
        """Add the rows of a batch."""
        g, a = factors.g.flatten(0, 2), factors.a.flatten(0, 1)
        if not self.diagonal:
            self.add_sums(len(a), g.T @ g, a.T @ a)
        elif factors.a.shape[1] == 1:
            self.add_sums(len(a), factors.g.square().sum((0, 2)).T @ a.square())
        else:
            self.add_sums(len(a), factors.multiplied().square_().sum((0, 1)))

    def add_sums(self, terms: int, *sums: Tensor) -> None:
        """Add the diagonal, or Σ gg' and Σ aa', of `terms` uses of the matrix."""
        self.terms += terms
        for total, more in zip(self.sums, sums, strict=False):
            total += more
        self.sums = self.sums or list(sums)

    def finish(self) -> Block:
        """The total. The sums are given up, to free their memory."""
        sums, self.sums = self.sums, []
        return Block(*sums) if self.diagonal else Block.kronecker(sums[0].div_(self.terms), sums[1])


def _eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(matrix.cpu() if matrix.is_mps else matrix)
    # Devices differ in the signs that they choose, which fixed draws would carry into predictions.
    vectors *= vectors.gather(0, vectors.abs().argmax(0, keepdim=True)).sign()
    return values.clamp(min=0).to(matrix.device), vectors.contiguous().to(matrix.device)


def _rotated(x: Tensor, basis: Tensor | None) -> Tensor:
    return x if basis is None else x @ basis


def with_bias_input(a: Tensor, layer: torch.nn.Module) -> Tensor:
    """A layer's inputs, with a final 1 where its bias is a column of the weight matrix."""
    bias = layer.bias
    learnt = isinstance(bias, Tensor) and bias.requires_grad
    return torch.nn.functional.pad(a, (0, 1), value=1.0) if learnt else a
