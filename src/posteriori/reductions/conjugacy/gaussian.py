"""Regressions: Gaussian or flat priors and Gaussian rows, with at most one unknown scale.

Each unknown is written as `offset + loading @ w`. The coefficients w have the prior Normal(0, σ) or
a flat one, where σ is the unknown scale, or 1. That covers hierarchies whose scales are known.
There is one regression in all, or one per label if labels share nothing.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from posteriori import linalg
from posteriori.conjugate import KnownNoiseRegression, UnknownNoiseRegression
from posteriori.distributions import (
    Distribution,
    Flat,
    Gamma,
    LogNormal,
    MultivariateNormal,
    Normal,
    StudentT,
)
from posteriori.graph import Node, Shape, as_node, cholesky, symbols_in
from posteriori.model import Observation, Unknown
from posteriori.reductions.analysis.affine import Term, affine
from posteriori.reductions.analysis.effects import GAUSSIAN
from posteriori.reductions.conjugacy.block import (
    Block,
    BlockState,
    Mismatch,
    carry,
    known,
    moved,
    require,
    total,
    weights_of,
)
from posteriori.reductions.conjugacy.derived import distribution_of
from posteriori.reductions.conjugacy.elements import gamma_prior
from posteriori.reductions.conjugacy.powers import close, read_power

MOST_COEFFICIENTS = 3000
_MOST_NUMBERS = 200_000_000


class Linear(NamedTuple):
    """Element i is `offset[i] + loading[i] @ w[owner[i]]`; without an owner, that is -1."""

    offset: np.ndarray
    loading: np.ndarray
    owner: np.ndarray


class Regression(Block):
    """σ is the unknown `noise` to the `power`. It is read from the first scale that uses it."""

    title = "Normal linear regression"
    per_label = False

    def __init__(self, unknowns: Sequence[Unknown], earlier: Any = None, power: float = 0) -> None:
        super().__init__(unknowns)
        effects = [each for each in unknowns if type(each.prior) in GAUSSIAN]
        others = [each for each in unknowns if type(each.prior) not in GAUSSIAN]
        require(len(others) <= 1)
        self.noise = others[0] if others else None
        self.power = earlier.power if earlier else power
        self.groups = self._count_groups()
        self.spans: dict[Node, slice] = {}
        size = 0
        for each in effects:
            self.spans[each.symbol] = slice(size, size := size + each.symbol.size // self.groups)
        # With known means, one coefficient that no row uses stands in.
        self.size = max(size, 1)
        require(size <= MOST_COEFFICIENTS and self.groups * size**2 <= _MOST_NUMBERS)
        if self.noise:
            # The precision has a gamma prior.
            self.noise_prior = gamma_prior(self.noise, -2 * self.power)
        self.forms: dict[Node, Linear] = {}
        # Standard normal unknowns that σ must multiply wherever they are used; forms give σ · z.
        self.standard: set[Node] = set()
        owners, columns = self._moves(earlier) if earlier else (None, None)
        sd = np.ones(self.size)
        for position, each in enumerate(effects):
            form = self.forms[each.symbol] = self._prior_form(each)
            if earlier:
                old = list(earlier.forms)[position]
                places, loading = moved(old, each.symbol), np.zeros((old.size, self.size))
                loading[:, columns] = earlier.forms[old].loading
                carry(form.offset, places, earlier.forms[old].offset)
                carry(form.loading, places, loading)
            require(np.isfinite(form.offset).all() and np.isfinite(form.loading).all())
            sd[self.spans[each.symbol]] = np.inf if type(each.prior) is Flat else 1.0
        if earlier and self.noise:
            carry(self.noise_prior, owners, earlier.noise_prior)  # type: ignore[arg-type]
        self.belief = self._start(sd)
        if earlier:
            self._take_data(earlier, owners, columns)

    def saved(self) -> BlockState:
        return super().saved()._replace(power=self.power)

    @classmethod
    def _before_data(cls, unknowns: Sequence[Unknown], state: BlockState) -> Self:
        return cls(unknowns, power=state.power or 0)

    def _count_groups(self) -> int:
        symbols = [each.symbol for each in self.unknowns]
        groups = 1
        if self.per_label:
            require(all(each.shape and len(each) == len(symbols[0]) for each in symbols))
            groups = len(symbols[0])
        require(self.noise is None or self.noise.symbol.size == groups)
        return groups

    def _start(self, sd: np.ndarray) -> Any:
        batch = (self.groups,) if self.per_label else ()
        mean = np.zeros((*batch, self.size))
        if self.noise is None:
            return KnownNoiseRegression(mean, sd, noise_sd=1.0)
        require(np.isfinite(self.noise_prior))
        shape, scale = self.noise_prior.T.reshape(2, *batch)
        return UnknownNoiseRegression(mean, sd, shape=shape, scale=scale)

    def _moves(self, earlier: Self) -> tuple[np.ndarray, np.ndarray]:
        """Where the earlier block's regressions and coefficients now stand."""
        pairs = zip(earlier.unknowns, self.unknowns, strict=True)
        moves = {new.symbol: moved(old.symbol, new.symbol) for old, new in pairs}
        if not self.per_label:
            columns = [span.start + moves[node] for node, span in self.spans.items()]
            return np.zeros(1, int), np.concatenate(columns or [np.zeros(1, int)])
        widths = [node.size // self.groups for node in moves]
        owners = np.array([x[::k] // k for x, k in zip(moves.values(), widths, strict=True)])
        require(owners == owners[0])
        return owners[0], np.arange(self.size)

    def _take_data(self, earlier: Self, owners: Any, columns: Any) -> None:
        state, old = self.belief.state, earlier.belief.state
        if not self.per_label and self.size > earlier.size:
            rows = np.zeros((earlier.size + 1, self.size + 1))
            rows[:, [*columns, -1]] = old["data.triangle"]
            old["data.triangle"] = linalg.add_rows(state["data.triangle"], rows)
        for key in (key for key in old if key.startswith("data.")):
            state[key][owners if self.per_label else ...] = old[key]
        self.belief, self.constant = self.belief.from_state(state), earlier.constant

    def _in_sigmas(self, scale: Any, shape: Shape, times: int = 1) -> tuple[np.ndarray, Any]:
        """A scale as a multiple of σ (or of σ²), and the regression that each σ belongs to."""
        if self.noise is None:
            return known(scale, shape), -1
        form = read_power(scale, {self.noise.symbol: 0}, shape)
        used = form.factor != 0
        require((form.shift == 0) & (close(form.power, times * self.power) | ~used))
        return form.factor, np.where(used, form.place, -1)

    def _root(self, given: Any) -> np.ndarray:
        """A multivariate normal's one lower Cholesky factor, in units of σ."""
        name = "cov" if "cov" in given.parameters else "chol"
        matrix = getattr(given, name)
        require(np.ndim(matrix) == 2)
        multiples, _ = self._in_sigmas(matrix, matrix.shape, 1 + (name == "cov"))
        require(self.noise is None or self.groups == 1)
        root = multiples.reshape(matrix.shape)
        if name == "cov":
            require(np.allclose(root, root.T, atol=0))
            root = as_node(cholesky(root)).value
        require((np.diagonal(root) > 0).all() and not np.triu(root, 1).any())
        return root

    def _prior_form(self, unknown: Unknown) -> Linear:
        prior: Any = unknown.prior
        node, span = unknown.symbol, self.spans[unknown.symbol]
        width = span.stop - span.start
        owner, within = np.divmod(np.arange(node.size), width)
        is_flat = type(prior) is Flat
        offset, loading, used = self._read(0.0 if is_flat else prior.mean, node.shape)
        require((used < 0) | (used == owner))
        if type(prior) is MultivariateNormal:
            root, order = self._root(prior), node.shape[-1]
            require(width % order == 0)
            first = (span.start + within - within % order)[:, None]
            loading[np.arange(node.size)[:, None], first + np.arange(order)] = root[within % order]
            return Linear(offset, loading, owner)
        sd: Any = 1.0
        if not is_flat and self.noise and not symbols_in([prior.sd]):
            require(not offset.any() and not loading.any())
            self.standard.add(node)
            sd = known(prior.sd, node.shape)
        elif not is_flat:
            sd, used = self._in_sigmas(prior.sd, node.shape)
            require((used < 0) | (used == owner))
        require(~(np.asarray(sd) <= 0))
        loading[np.arange(node.size), span.start + within] = sd
        return Linear(offset, loading, owner)

    def _read(self, expression: Any, shape: Shape, jointly: bool = False) -> Linear:
        """The expression in terms of w; `jointly`, with a row of loadings for every regression."""
        rows = int(np.prod(shape))
        require(rows * self.size * (self.groups if jointly else 1) <= _MOST_NUMBERS)
        offset, terms = affine(as_node(expression), shape, list(self.forms))
        offset, owner = offset.astype(float), np.full(rows, -1 if self.per_label else 0)
        loading = np.zeros((rows, self.groups, self.size) if jointly else (rows, self.size))
        dense: dict[Node, np.ndarray] = {}
        for term in terms:
            require(term.atom in self.forms)
            term, form = self._unscaled(term), self.forms[term.atom]
            if not self.per_label:
                if term.atom not in dense:
                    dense[term.atom] = np.zeros((rows, term.atom.size))
                term.add_to(dense[term.atom])
                continue
            for columns, weights in zip(term.columns.T, term.weights.T, strict=True):
                used = np.where(weights != 0, form.owner[columns], -1)
                offset += weights * form.offset[columns]
                part = weights[:, None] * form.loading[columns]
                if jointly:
                    loading[np.arange(rows), used] += part
                else:
                    loading += part
                    owner = _agreed(owner, used)
        for atom, matrix in dense.items():
            offset += matrix @ self.forms[atom].offset
            loading += matrix @ self.forms[atom].loading
        return Linear(offset, loading, owner)

    def _unscaled(self, term: Term) -> Term:
        """The term, with σ · z taken as one."""
        require((term.scale is not None) == (term.atom in self.standard))
        if term.scale is None:
            return term
        multiples, used = self._in_sigmas(term.scale, term.atom.shape)
        _agreed(used, self.forms[term.atom].owner)
        return term._replace(weights=term.weights * multiples[term.columns])

    def _rows(self, observed: Observation) -> tuple[Linear, np.ndarray]:
        """Each row's mean, and its sd in units of σ."""
        require(type(observed.distribution) in (Normal, LogNormal))
        (mean, sd), shape = observed.distribution.leaves(), observed.values.shape
        form = self._read(mean, shape)
        multiples, used = self._in_sigmas(sd, shape)
        return form._replace(owner=_agreed(form.owner, used).clip(min=0)), multiples

    def observe(self, observed: Observation) -> Self:
        given: Any = observed.distribution
        y, weights, constant = observed.values.ravel(), weights_of(observed), self.constant
        if type(given) is MultivariateNormal:
            require(not self.per_label)
            root = self._root(given)
            offset, x, owner = self._read(given.mean, observed.values.shape)
            rows: Any = np.column_stack([x, y - offset]).reshape(-1, len(root), self.size + 1)
            # Each component less what the earlier ones explain is independent noise.
            rows = np.linalg.solve(root / np.diagonal(root), rows).reshape(len(y), -1)
            x, y, sd = rows[:, :-1], rows[:, -1], np.tile(np.diagonal(root), len(y) // len(root))
            weights = None if weights is None else weights.repeat(len(root))
        else:
            (offset, x, owner), sd = self._rows(observed)
            if type(given) is LogNormal:
                y = np.log(y)
                constant -= total(y, weights)
            y = y - offset
        require(np.isfinite(x).all() and np.isfinite(y + sd).all() and (sd > 0).all())
        at = owner if self.per_label else None
        belief = self.belief.update(x, y, noise_scale=sd, weights=weights, at=at)
        return self.changed(belief=belief, constant=constant)

    def _values(self, w: np.ndarray, variance: Any) -> dict[Node, np.ndarray]:
        """The unknowns for draws of w and σ², which have the draws on their first axis."""
        count, values = len(w), {}
        w = w.reshape(count, self.groups, self.size)
        for node, (offset, loading, owner) in self.forms.items():
            x = w.swapaxes(0, 1) @ loading.reshape(self.groups, -1, self.size).mT
            x = x.swapaxes(0, 1).reshape(count, -1) + offset
            if node in self.standard:
                x /= np.sqrt(variance.reshape(count, -1))[:, owner]
            values[node] = x.reshape(count, *node.shape)
        if self.noise:
            node = self.noise.symbol
            values[node] = (variance ** (0.5 / self.power)).reshape(count, *node.shape)
        return values

    def draw(self, rng: np.random.Generator, count: int) -> dict[Node, np.ndarray]:
        found = self.belief.draw(rng, count)
        if self.noise is None:
            return self._values(found, None)
        return self._values(found["coefficients"], found["variance"])

    def mode(self) -> dict[Node, np.ndarray]:
        variance = None
        if self.noise:
            # The density of the declared unknowns is v^-fall exp(-scale / v), with v = σ².
            scaled = sum(node.size for node in self.forms if node not in self.standard)
            fall = self.belief.shape + scaled / self.groups / 2 + 0.5 / self.power
            variance = np.where(fall < 0, np.nan, np.divide(self.belief.scale, fall))[None]
        return {node: x[0] for node, x in self._values(self.belief.loc[None], variance).items()}

    def _spread(self, form: Linear, noise: Any, shape: Shape) -> Distribution:
        """The distribution of the elements, plus independent noise of that many σ."""
        require(np.isfinite(form.loading).all() and np.isfinite(form.offset + noise).all())
        require(form.loading.any() or np.any(noise))
        belief = self.belief[form.owner.clip(min=0)] if self.per_label else self.belief
        each = belief.predictive(form.loading, noise=False)
        unit = np.sqrt(belief.scale / belief.shape) if self.noise else 1.0
        loc = (each.loc + form.offset).reshape(shape)
        scale = np.hypot(each.scale, noise * unit).reshape(shape)
        if self.noise is None:
            return Normal(loc, scale)
        return StudentT(known(each.df, (loc.size,)).reshape(shape), loc, scale)

    def marginal(self, expression: Node) -> Distribution:
        shape = expression.shape
        if self.noise and symbols_in([expression]) == {self.noise.symbol}:
            power = read_power(expression, {self.noise.symbol: 0}, shape)
            precision = Gamma(np.ravel(self.belief.shape), rate=np.ravel(self.belief.scale))
            power = power._replace(power=power.power / (-2 * self.power))
            return distribution_of(power, precision, shape)
        if self.noise is None and expression.op == "exp":
            return _exponential(self.marginal(expression.args[0]))
        try:
            form = self._read(expression, shape)
        except Mismatch:
            require(self.per_label and self.noise is None)
            offset, loading, _ = self._read(expression, shape, jointly=True)
            parts = self.belief.predictive(loading, noise=False)
            mean, sd = offset + parts.mean.sum(1), np.linalg.norm(parts.sd, axis=1)
            return Normal(mean.reshape(shape), sd.reshape(shape))
        return self._spread(form, 0.0, shape)

    def predictive(self, observed: Observation, noise: bool) -> Distribution:
        form, sd = self._rows(observed)
        each = self._spread(form, sd * noise, observed.values.shape)
        if type(observed.distribution) is Normal:
            return each
        return _exponential(each, 0.0 if noise else sd.reshape(observed.values.shape) ** 2 / 2)


class Regressions(Regression):
    """One regression per label."""

    per_label = True


def _agreed(a: np.ndarray, b: Any) -> np.ndarray:
    """The one regression that each row uses."""
    require((a == b) | (np.minimum(a, b) < 0))
    return np.maximum(a, b)


def _exponential(normal: Any, shift: Any = 0.0) -> Distribution:
    require(type(normal) is Normal)
    return LogNormal(normal.mean + shift, normal.sd)


def noise_power(unknowns: Sequence[Unknown], observations: Sequence[Observation]) -> float:
    """To what power the one unknown that is not Gaussian enters the scales; 0 if there is none."""
    others = {each.symbol: 0 for each in unknowns if type(each.prior) not in GAUSSIAN}
    if not others:
        return 0.0
    users: list[Any] = [each.distribution for each in observations]
    for given in [*users, *(each.prior for each in unknowns)]:
        if type(given) in (Normal, LogNormal, MultivariateNormal):
            for name, scale in list(given.parameters.items())[1:]:
                if type(scale) is Node:
                    form = read_power(scale, others, scale.shape)
                    power = form.power[np.abs(form.factor).argmax()]
                    return float(power / (2 if name == "cov" else 1))
    raise Mismatch
