"""The hyperparameters of a Gaussian process that are left open, and their natural sizes."""

from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple, cast

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import Distribution, LogNormal
from posteriori.errors import ModelError
from posteriori.kernels import RBF, Kernel, Linear, Matern, Periodic, Product, Sum, White
from posteriori.kernels.base import Hyperparameter, Leaf, hyperparameter, is_open

# How far, as factors, each may move from its natural size in a search.
_RANGES = {"length": (1e-7, 1e3), "sd": (1e-6, 1e3), "noise_sd": (1e-6, 10.0)}
# The median, as a factor, and the sd of the log of each default prior.
_PRIORS = {"length": (1.0, 1.5), "sd": (1.0, 1.0), "noise_sd": (0.3, 1.5)}


class Slot(NamedTuple):
    """One hyperparameter: as stated, and its stated value or else its natural size."""

    name: str
    title: str
    stated: Any
    size: Any

    @property
    def prior(self) -> Distribution:
        """The stated prior, or a wide one about the natural size."""
        if self.stated is not None:
            return self.stated
        factor, spread = _PRIORS[self.name]
        return LogNormal(np.log(factor * self.size), spread)

    @property
    def default_log_prior(self) -> np.ndarray:
        """The centre and the width of the default prior in the logs, with a column per element."""
        # A stated prior, which a period always has, gives only the centre.
        factor, spread = _PRIORS[self.name] if self.stated is None else (1.0, 1.0)
        centre = np.atleast_1d(np.log(factor * self.size))
        return np.array([centre, np.full(len(centre), spread)])

    @property
    def log_range(self) -> np.ndarray:
        """The least and greatest log, with a row per element."""
        if self.stated is None:
            ends = [factor * self.size for factor in _RANGES[self.name]]
        else:
            ends = [self.stated.quantile(q) + 0 * self.size for q in (1e-9, 1 - 1e-9)]
        return np.log(np.column_stack(ends))


def without_noise(kernel: Kernel, noise_sd: Hyperparameter) -> tuple[Kernel, Hyperparameter]:
    """The kernel and the noise sd, once a White term of the sum has become the noise."""
    noise_sd = hyperparameter("GaussianProcessRegressor", "noise_sd", noise_sd)
    parts = kernel.parts if isinstance(kernel, Sum) else (kernel,)
    white = [part.sd for part in parts if isinstance(part, White)]
    if not white:
        return kernel, noise_sd
    if len(white) == len(parts) or len(white) > 1 or noise_sd is not None:
        raise ModelError(
            "State the noise once, as noise_sd= or as one White term beside another kernel."
        )
    return reduce(add, [part for part in parts if not isinstance(part, White)]), white[0]


def _spare_sds(kernel: Kernel) -> list[bool]:
    """For each basic kernel, whether an earlier factor's sd already scales its product."""
    if not isinstance(kernel, Sum | Product):
        return [False]
    spare: list[bool] = []
    scaled = any(getattr(part, "sd", None) is not None for part in kernel.parts)
    for part in kernel.parts:
        single = isinstance(kernel, Product) and part.leaves == [part]
        spare += [scaled] if single else _spare_sds(part)
        scaled = scaled or single
    return spare


def _natural_size(leaf: Leaf, name: str, x: np.ndarray, spread: float) -> float | FloatArray:
    if name == "sd":
        reach = np.sqrt(np.mean(leaf.centred(x) ** 2)) if isinstance(leaf, Linear) else 1.0
        return spread / (reach or 1.0)
    if isinstance(leaf, Periodic):
        return 1.0
    sds = leaf.own(x).std(0)
    if isinstance(leaf, RBF | Matern) and leaf.per_input:
        return np.where(sds > 0, sds, 1.0) * np.sqrt(len(sds))
    return float(np.linalg.norm(sds)) or 1.0


class Hyperparameters:
    """The slots of a kernel and its noise. `logs` are the logs of the open ones' elements.

    `spread` is the typical distance of the outcome from its mean.
    """

    def __init__(
        self, kernel: Kernel, noise_sd: Hyperparameter, x: np.ndarray, spread: float
    ) -> None:
        self.kernel = kernel
        self.slots: list[Slot] = []
        leaves = kernel.leaves
        owners = [(leaf, k, name) for k, leaf in enumerate(leaves) for name in leaf.names]
        stated = [getattr(leaf, name) for leaf, _, name in owners]
        spare = _spare_sds(kernel)
        for (leaf, k, name), value in zip(owners, stated, strict=True):
            value = 1.0 if name == "sd" and value is None and spare[k] else value
            size = _natural_size(cast(Leaf, leaf), name, x, spread) if is_open(value) else value
            self._add(name, f"{name}{k + 1}" if len(leaves) > 1 else name, value, size)
        self._add("noise_sd", "noise_sd", noise_sd, spread if is_open(noise_sd) else noise_sd)
        self.open = [slot for slot in self.slots if is_open(slot.stated)]
        flags = [np.full(np.size(slot.size), is_open(slot.stated)) for slot in self.slots]
        self.is_open = np.concatenate(flags)

    def _add(self, name: str, title: str, stated: Hyperparameter, size: Any) -> None:
        if isinstance(stated, Distribution):
            if not stated.proper:
                raise ModelError(f"The prior of {title!r} must be proper, unlike {stated!r}.")
            size = stated.quantile(0.5) + 0 * size
        self.slots.append(Slot(name, title, stated, size))

    @cached_property
    def log_ranges(self) -> np.ndarray:
        """The least and greatest of each of the `logs`."""
        return np.vstack([slot.log_range for slot in self.open])

    @cached_property
    def _places(self) -> list[slice]:
        ends = np.cumsum([np.size(slot.size) for slot in self.open], dtype=int).tolist()
        return [slice(*pair) for pair in zip([0, *ends], ends, strict=False)]

    def split(self, logs: np.ndarray) -> list[np.ndarray]:
        """The part of the last axis for each open slot."""
        return [logs[..., place] for place in self._places]

    def values(self, logs: np.ndarray) -> list[float | FloatArray]:
        """The value of each open slot."""
        parts = zip(self.split(np.exp(logs)), self.open, strict=True)
        return [part if np.ndim(slot.size) else float(part[0]) for part, slot in parts]

    def at(self, logs: np.ndarray) -> tuple[Kernel, float]:
        """The kernel and the noise sd."""
        return self.filled(self.values(logs))

    def filled(self, values: list[Any]) -> tuple[Kernel, Any]:
        """The kernel and the noise sd, given a value for each open slot."""
        given = iter(values)
        every = iter([next(given) if is_open(s.stated) else s.stated for s in self.slots])
        return self.kernel.with_values(every), next(every)

    def start(self, length: float, noise: float) -> np.ndarray:
        """Logs at these multiples of the natural lengths and noise.

        Each later length starts shorter, so that two like kernels find different scales.
        """
        factors, logs = {"length": length, "noise_sd": noise}, []
        for slot in self.open:
            factor = factors.get(slot.name, 1.0) if slot.stated is None else 1.0
            logs.append(np.log(factor * slot.size))
            factors["length"] /= 3 if slot.name == "length" else 1
        return np.hstack([np.empty(0), *logs])
