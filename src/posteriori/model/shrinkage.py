"""Shrinkage priors: many coefficients, each Normal about 0 with a local and a global scale."""

from typing import ClassVar, NamedTuple

import numpy as np

from posteriori.distributions import (
    OPEN_UNIT,
    POSITIVE,
    REAL,
    Beta,
    Dirichlet,
    Distribution,
    Gamma,
    HalfCauchy,
    HalfStudentT,
    InverseGamma,
    Normal,
    Support,
)
from posteriori.errors import ModelError
from posteriori.graph import Operand, OperandLike, Tensor
from posteriori.model.builder import Builder


class Regression(NamedTuple):
    """What a shrinkage prior needs to know of the model that it is in.

    It covers `size` coefficients. The `noise` is the unit of the global scale, and the outcome's
    `spread` that of the slab. In a function, the number of `rows` is not known. The names of its
    unknowns are the `pattern` with a word such as "global_scale" in place of its "{}".
    """

    size: int
    pattern: str
    noise: Operand = 1.0
    spread: float = 1.0
    rows: float | None = None

    def name(self, word: str, hidden: bool = False) -> str:
        """The name of one of the prior's unknowns."""
        return "_" * hidden + self.pattern.replace("{}", word, 1)


class Shrinkage(Distribution):
    """The joint prior of a vector, which a model states through scales that are unknowns too."""

    support = REAL
    settings = ("standardise",)
    # The word for the one quantity that is reported beside the coefficients
    reported: ClassVar[str]

    standardise: bool

    def declare_sds(self, builder: Builder, regression: Regression) -> Operand:
        """Declare the scales, and give the sd of each coefficient in terms of them."""
        raise NotImplementedError

    def log_density(self, x: Tensor) -> Tensor:
        name = type(self).__name__
        raise ModelError(
            f"{name} has no density of its own: it is a prior for several coefficients together. "
            f"Write priors={{'coefficients': po.{name}()}}, or m.b = po.{name}().per(k)."
        )


class Horseshoe(Shrinkage):
    """The regularised horseshoe of Piironen and Vehtari (2017), for a few large coefficients.

    1 / sd² = 1 / (τ λ)² + 1 / c², with λ ~ HalfStudentT(df, 1) for each coefficient,
    τ ~ HalfStudentT(df_global, scale · noise), and c² ~ slab² · InverseGamma(df_slab/2, df_slab/2).

    If `expected` of the coefficients are far from 0, then scale = par_ratio / √rows, where
    par_ratio = expected / (coefficients - expected). Give one of the three, or scale is 1.
    A formula takes its columns in their sds and the slab in that of the outcome, unless
    `standardise` is false.
    """

    domains: ClassVar[dict[str, Support]] = dict.fromkeys(
        ("expected", "par_ratio", "scale", "df", "df_global", "slab", "df_slab"), POSITIVE
    )

    reported = "global_scale"

    df: Tensor
    df_global: Tensor
    slab: Tensor
    df_slab: Tensor

    def __init__(
        self,
        *,
        expected: float | None = None,
        par_ratio: float | None = None,
        scale: OperandLike | None = None,
        df: float = 1,
        df_global: float = 1,
        slab: OperandLike = 2,
        df_slab: float = 4,
        standardise: bool = True,
    ) -> None:
        sparsity = {"expected": expected, "par_ratio": par_ratio, "scale": scale}
        given = {name: value for name, value in sparsity.items() if value is not None}
        if len(given) > 1:
            raise ModelError(f"{' and '.join(given)} each set a horseshoe's scale. Give only one.")
        shape = {"df": df, "df_global": df_global, "slab": slab, "df_slab": df_slab}
        super().__init__(**given, **shape, standardise=bool(standardise))
        _require_single_numbers(self)

    def declare_sds(self, builder: Builder, regression: Regression) -> Operand:
        scale = self._global_scale(regression) * regression.noise
        tau = builder.declare(regression.name(self.reported), _half_t(self.df_global, scale))
        of_slab = InverseGamma(self.df_slab / 2, scale=self.df_slab / 2)
        slab_variance = builder.declare(regression.name("slab", hidden=True), of_slab)
        slab_variance = slab_variance * (self.slab * regression.spread) ** 2
        name = regression.name("local_scales", hidden=True)
        unbounded = tau * builder.declare(name, _half_t(self.df, 1.0), (regression.size,))
        return unbounded / np.sqrt(1 + unbounded**2 / slab_variance)

    def _global_scale(self, regression: Regression) -> Operand:
        expected, ratio = self.parameters.get("expected"), self.parameters.get("par_ratio")
        if expected is None and ratio is None:
            scale: Operand = self.parameters.get("scale", 1.0)
            return scale
        if regression.rows is None:
            raise ModelError(
                "In a function, a horseshoe does not know the rows or the noise. For p0 large "
                "coefficients among k, give scale=p0 / (k - p0) * sigma / np.sqrt(rows)."
            )
        if expected is not None:
            if expected >= regression.size:
                raise ModelError(
                    f"The horseshoe expects {expected:g} large coefficients, but covers only "
                    f"{regression.size}. Expect fewer, or use a Normal prior."
                )
            ratio = expected / (regression.size - expected)
        return float(ratio / np.sqrt(regression.rows))


class R2D2(Shrinkage):
    """The prior of Zhang, Naughton, Bondell and Reich (2022), on the share of explained variance.

    sd² = noise² φ R2 / (1 - R2), where R2 is Beta with the mean `mean_R2` and the precision
    `prec_R2`, and the shares φ are Dirichlet(cons_D2). A smaller `cons_D2` is sparser.
    A formula takes its columns in their sds, unless `standardise` is false. `scale` multiplies the
    noise, which in a function is 1.
    """

    domains: ClassVar[dict[str, Support]] = {
        "mean_R2": OPEN_UNIT,
        **dict.fromkeys(("prec_R2", "cons_D2", "scale"), POSITIVE),
    }

    reported = "R2D2_R2"

    mean_R2: Tensor
    prec_R2: Tensor
    cons_D2: Tensor
    scale: Tensor

    def __init__(
        self,
        mean_R2: float = 0.5,
        prec_R2: float = 2,
        cons_D2: float = 0.5,
        *,
        scale: OperandLike = 1,
        standardise: bool = True,
    ) -> None:
        super().__init__(mean_R2, prec_R2, cons_D2, scale, standardise=bool(standardise))
        _require_single_numbers(self)

    def declare_sds(self, builder: Builder, regression: Regression) -> Operand:
        variances = self._relative_variances(builder, regression)
        odds = np.sum(variances)
        builder.record(regression.name(self.reported), odds / (1 + odds))
        return self.scale * regression.noise * np.sqrt(variances)

    def _relative_variances(self, builder: Builder, regression: Regression) -> Operand:
        """φ ω, where the odds ω = R2 / (1 - R2) are Gamma(a) / Gamma(b).

        With independent g ~ Gamma(cons_D2), φ is g / Σg, and Gamma(a) is Σg times an independent
        Beta(a, total - a). So each coefficient has a local scale that is free of the others.
        """
        a, b = self.mean_R2 * self.prec_R2, (1 - self.mean_R2) * self.prec_R2
        count, total = regression.size, regression.size * self.cons_D2
        local, overall = (regression.name(x, hidden=True) for x in ("local_scales", "R2_share"))
        if total <= a:
            r2 = builder.declare(overall, Beta(a, b))
            if count == 1:
                return np.ones(1) * r2 / (1 - r2)
            return builder.declare(local, Dirichlet(np.ones(count) * self.cons_D2)) * r2 / (1 - r2)
        share = builder.declare(overall, Beta(a, total - a))
        precision = builder.declare(regression.name("precision", hidden=True), Gamma(b, rate=share))
        return builder.declare(local, Gamma(self.cons_D2, rate=1), (count,)) / precision


def declare_shrunk(name: str, prior: Shrinkage, count: object, builder: Builder) -> None:
    """Declare a function's vector of so many coefficients, after its scales."""
    if not isinstance(count, int | np.integer) or count < 1:
        raise ModelError(
            f"{name!r} needs its number of coefficients in po.{type(prior).__name__}(...).per(k)."
        )
    sds = prior.declare_sds(builder, Regression(int(count), f"{{}}({name})"))
    builder.declare(name, Normal(0.0, sds))


def _half_t(df: Tensor, scale: Operand) -> Distribution:
    return HalfCauchy(scale) if df == 1 else HalfStudentT(df, scale)


def _require_single_numbers(prior: Shrinkage) -> None:
    if prior.batch_shape:
        raise ModelError(f"Each setting of {type(prior).__name__} needs to be a single number.")
