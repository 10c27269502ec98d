"""`Posterior`: the one object that every fit returns.

It computes nothing itself. Each method hands the `Fit` to a function in the package of its topic.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.data import Table, read_table
from posteriori.distributions import Distribution
from posteriori.errors import UnreliableError, UnreliableWarning
from posteriori.inference.checks.priors.conflicts import remarks_on
from posteriori.inference.fit import Fit
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.model import Model
from posteriori.posterior import criticism, export
from posteriori.posterior.arguments import Seed
from posteriori.posterior.criticism import evidence
from posteriori.posterior.criticism.findings import Findings
from posteriori.posterior.criticism.scores import Score
from posteriori.posterior.joint_mode import joint_mode
from posteriori.posterior.marginals.estimate import Estimate, as_estimate
from posteriori.posterior.marginals.marginal import Marginal
from posteriori.posterior.pickling import PickledFit
from posteriori.posterior.prediction import pooling, questions, several
from posteriori.posterior.prediction.answers import effects, means, ratios, survival, variance
from posteriori.posterior.prediction.answers.question import Question
from posteriori.posterior.prediction.parameters import joined_parameters, parameter
from posteriori.posterior.prediction.pooling import Shrinkage
from posteriori.posterior.prediction.questions import Decision, Payoffs
from posteriori.posterior.report import overview, plotting
from posteriori.posterior.updating.extend import extend
from posteriori.posterior.updating.update import updated

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """What the data say about a model's unknowns. Made by `po.fit`; it never changes.

    `post[name]` is a `Marginal`, and `post[[a, b]]` joins several. Iterating gives the names. It
    can be pickled, to pass between processes; `save` is the way to keep it.
    """

    fit: Fit

    @property
    def model(self) -> Model:
        """The unknowns and observations that the formula or function gave on the data."""
        return self.fit.model

    @property
    def table(self) -> Table:
        """The data, as they were read."""
        return self.fit.table

    @property
    def solution(self) -> Solution:
        """The draws of the unknowns, with the sampler's statistics."""
        return self.fit.solution

    @property
    def settings(self) -> Settings:
        """The options of the fit, with the seed that repeats it."""
        return self.fit.settings

    @property
    def ok(self) -> bool:
        """Whether the answer passed its checks."""
        return self.fit.ok

    @property
    def problems(self) -> list[str]:
        """What failed, each with the parameter, the likely cause and a remedy."""
        return self.fit.problems

    @property
    def remarks(self) -> list[str]:
        """Where a default prior decides, or a stated one conflicts with the data. Both print."""
        return remarks_on(self.fit)

    @property
    def rows(self) -> int:
        """The number of rows that were used."""
        return self.fit.tally.rows

    @property
    def method(self) -> str:
        """The method that ran; "exact" for a closed form."""
        return self.fit.solution.method

    @property
    def priors(self) -> dict[str, Distribution]:
        """Each parameter's prior, defaults included."""
        return dict(self.fit.model.priors)

    @property
    def map(self) -> dict[str, Estimate]:
        """Each name's value at the joint mode of the unknowns as they were declared.

        It refuses where the density is unbounded, as it is when group effects have an unknown
        spread that may be 0.
        """
        mode = joint_mode(self.fit)
        return {name: as_estimate(value, np.shape(value)) for name, value in mode.items()}

    @property
    def log_evidence(self) -> float:
        """The log probability of the data under the priors, which must be proper and your own."""
        return evidence.log_evidence(self.fit)

    @property
    def log_evidence_error(self) -> float:
        """The standard error of `log_evidence`; 0 for a closed form."""
        return evidence.log_evidence_error(self.fit)

    def __iter__(self) -> Iterator[str]:
        return iter(self.fit.model.recorded)

    def __getitem__(self, name: str | list[str]) -> Marginal:
        if isinstance(name, list):
            return joined_parameters(self.fit, name)
        return parameter(self.fit, name)

    def __repr__(self) -> str:
        return overview.as_text(self.fit)

    def _repr_html_(self) -> str:
        return overview.as_html(self.fit)

    def __copy__(self) -> Posterior:
        return Posterior(self.fit)

    def __reduce__(self) -> tuple[Callable[[PickledFit], Posterior], tuple[PickledFit]]:
        return _unpickled, (PickledFit.of(self.fit),)

    def summary(self, level: float = 0.95, *, exp: bool = False) -> pd.DataFrame:
        """A row per scalar: mean, sd, median, the `lower` and `upper` ends, and diagnostics.

        `exp=True` gives the coefficients alone, as odds, rate, hazard or time ratios. The name of
        the frame's columns says which.
        """
        return (ratios.ratio_table if exp else overview.summary)(self.fit, level)

    def explain(self) -> str:
        """The priors, what was done with the data, and each step of the fit, in plain sentences."""
        return overview.explain(self.fit)

    def predict(
        self,
        new: object = None,
        *,
        noise: bool = True,
        var: str | None = None,
        groups: str | Mapping[str, str] = "known",
        seed: Seed = None,
    ) -> Marginal:
        """The posterior predictive over the rows of `new`, by default the fitted rows.

        `noise=False` gives the expected value. `var` picks one of several observed variables, or
        a recorded expression. A label that the fit has not seen is a new group, drawn from the
        population. `groups` may also be "new" (every label is unseen), "typical" (effects are
        zero) or "average" (the expected value, averaged over the population), or map groupings to
        those words. Without a `seed`, the fit's own makes the result repeatable.

        A formula with several outcomes gives a column for each, unless `var` names one.
        """
        return several.predict(self.fit, new, noise=noise, var=var, groups=groups, seed=seed)

    def prob(self, event: str | Marginal) -> Estimate:
        """The posterior probability of an event, such as `"p[B] > p[A]"` or `post["b"] > 0`.

        Text may hold the fit's names, labels in brackets, numbers, arithmetic, comparisons, `and`,
        `or`, `not` and functions such as `exp` and `max`. It is never run as code. An array of
        events gives an array of probabilities.
        """
        return questions.prob(self.fit, event)

    def decide(self, loss: Payoffs | None = None, *, gain: Payoffs | None = None) -> Decision:
        """The expected loss of each action, and the action for which it is least.

        `loss` maps each action to a marginal, a number or text as in `prob`; or it is one vector
        with an element per action. Give `gain` in its place where more is better, as in
        `gain="p"`: the loss is then the shortfall from the best action, max(p) - p.
        """
        return questions.decide(self.fit, loss, gain=gain)

    def means(
        self,
        name: str | None = None,
        values: Iterable[object] | None = None,
        *,
        by: str | Sequence[str] | None = None,
        data: object = None,
        weights: str | ArrayLike | None = None,
        balanced: bool = False,
        var: str | None = None,
        groups: str | Mapping[str, str] | None = None,
    ) -> Marginal:
        """The expected outcome with the column `name` set to each value, averaged over rows.

        `values` are by default the column's labels, or else its quartiles. Without a column, the
        rows stay as they are. They are the fitted rows or those of `data`, within each subgroup of
        `by`. Each counts by `weights`, a column or an array, or else as it would in the fit.
        `balanced=True` counts the levels of other factors equally, with other numbers at their
        means. The answer is about the population of groups, but for those that it names;
        `groups="known"` keeps each row's own. `var` and the other `groups` are as in `predict`.
        """
        return means.means(
            self.fit,
            name,
            values,
            by=by,
            data=data,
            weights=weights,
            balanced=balanced,
            var=var,
            groups=groups,
        )

    def effect(
        self,
        name: str,
        values: Iterable[object] | None = None,
        *,
        by: str | Sequence[str] | None = None,
        data: object = None,
        weights: str | ArrayLike | None = None,
        balanced: bool = False,
        ratio: bool = False,
        var: str | None = None,
        groups: str | Mapping[str, str] | None = None,
    ) -> Marginal:
        """The contrasts of `means`: how the expected outcome changes with the column `name`.

        For labels, or a column with two values, that is each one against the first; for other
        numbers it is the slope. `values` lists those to compare with the first, and `ratio=True`
        divides the means. The other arguments are those of `means`.
        """
        return effects.effect(
            self.fit,
            name,
            values,
            by=by,
            data=data,
            weights=weights,
            balanced=balanced,
            ratio=ratio,
            var=var,
            groups=groups,
        )

    def survival(
        self,
        times: ArrayLike,
        name: str | None = None,
        values: Iterable[object] | None = None,
        *,
        by: str | Sequence[str] | None = None,
        data: object = None,
        weights: str | ArrayLike | None = None,
        balanced: bool = False,
        var: str | None = None,
        groups: str | Mapping[str, str] | None = None,
    ) -> Marginal:
        """The probability of outliving each of the `times`, averaged over rows as in `means`.

        The last axis is labelled by the times. A model of `log(time)` takes plain times too.
        """
        question = Question(name, by, data, weights, balanced, var, groups)
        return survival.survival(self.fit, times, question, values)

    def restricted_mean(
        self,
        horizon: float,
        name: str | None = None,
        values: Iterable[object] | None = None,
        *,
        by: str | Sequence[str] | None = None,
        data: object = None,
        weights: str | ArrayLike | None = None,
        balanced: bool = False,
        var: str | None = None,
        groups: str | Mapping[str, str] | None = None,
    ) -> Marginal:
        """The mean time lived up to the `horizon`, which is the area under `survival`."""
        question = Question(name, by, data, weights, balanced, var, groups)
        return survival.restricted_mean(self.fit, horizon, question, values)

    def r2(self, *, var: str | None = None, groups: str | Mapping[str, str] = "known") -> Marginal:
        """The share of the outcome's variance in the fitted rows that the model explains.

        With `groups="typical"`, what the group effects explain counts as unexplained.
        """
        return variance.r2(self.fit, var=var, groups=groups)

    def icc(self, grouping: str | None = None, *, var: str | None = None) -> Marginal:
        """The intraclass correlation: the share of the unexplained variance between groups.

        It is that of all groupings together, or of the one named. With a link, it is on the scale
        of the linear predictor.
        """
        return variance.icc(self.fit, grouping, var=var)

    def shrinkage(self, name: str | None = None, level: float = 0.95) -> Shrinkage:
        """Each group's estimate beside its no-pooling and complete-pooling ones, with its weight.

        `name` is a parameter with one value per label, by default the first. In a formula, the
        coefficient that it varies around is added, so `1|g` gives each group's own intercept.
        """
        return pooling.shrinkage(self.fit, name, level)

    def update(self, more: object) -> Posterior:
        """What `po.fit` gives on the old rows followed by `more`, with the first data's summaries.

        Priors count once, and new labels gain unknowns. For a closed form the cost does not grow
        with the rows seen: past 2,000 they are summed up, and not kept. Draws are reweighted
        where the checks allow it, which is much quicker than a fit; `explain()` says what was done.
        """
        return checked(updated(self.fit, read_table(more)))

    def extend(self, draws: int | None = None) -> Posterior:
        """The posterior with `draws` more in each chain, by default as many as were asked for.

        The earlier draws are kept. Chains go on from where they stopped, and are checked again as
        a whole. A method without chains, or a posterior from a file, a pickle or an update, runs
        once more.
        """
        return checked(extend(self.fit, draws))

    def loo(self, *, var: str | None = None, refits: int = 5) -> Score:
        """How well each row is predicted from all the others, by Pareto-smoothed weights.

        Where plain importance weights fail, a row's effects are integrated out; if no more than
        `refits` rows still fail, each is left out of a new fit. `var` picks one of several
        observed variables.
        """
        return criticism.loo(self.fit, var=var, refits=refits)

    def cv(
        self,
        *,
        by: str | ArrayLike | None = None,
        ahead: int | None = None,
        time: str | ArrayLike | None = None,
        folds: int = 10,
        var: str | None = None,
        seed: int = 0,
    ) -> Score:
        """How well rows are predicted by `folds` new fits that have not seen them.

        `by="group"` holds out whole groups. `ahead=k, time="week"` predicts each of the last
        `folds` times from the rows up to k times before. Otherwise rows are held out at random.
        Folds follow `seed`, and not the fit's own, so that all models of the same data get the
        same ones.
        """
        return criticism.cv(
            self.fit, by=by, ahead=ahead, time=time, folds=folds, var=var, seed=seed
        )

    def check(
        self,
        statistics: Mapping[str, Callable[[FloatArray], Any]] | None = None,
        *,
        prior: bool = False,
        var: str | None = None,
    ) -> Findings:
        """Compare statistics of the data with those of data simulated from the posterior.

        `prior=True` simulates from the prior. `statistics` adds functions of one data set, by
        name. `tail` is the share of simulations at least as far out as the data, on the nearer
        side.
        """
        return criticism.check(self.fit, statistics, prior=prior, var=var)

    def sensitivity(self, priors: Sequence[str] | str | None = None) -> Findings:
        """How much each parameter depends on the prior, and how much on the data, without a fit.

        `prior` and `likelihood` count from 0.05. `shift` is the mean's move, in posterior sds, per
        doubling of the prior's weight. `priors` names the unknowns whose priors are varied; by
        default all at the top of the hierarchy.
        """
        return criticism.sensitivity(self.fit, priors)

    def plot(
        self,
        kind: str = "intervals",
        names: str | Sequence[str] | None = None,
        *,
        var: str | None = None,
        by: str | None = None,
        groups: str | Mapping[str, str] | None = None,
    ) -> Figure:
        """A Matplotlib figure, to show in a notebook or to write with `savefig`.

        `kind` is "intervals", "forest", "prior" (with the likelihood and the posterior), "trace"
        (with ranks), "pairs", "shrinkage", "regression", "survival" or "predictive". `names` picks
        parameters, or for "regression" and "survival" predictors; names alone give intervals.
        Those two draw a curve for each subgroup of `by`, and take `groups` as `means` does. `var`
        picks one of several outcomes.
        """
        return plotting.plot(self.fit, kind, names, var=var, by=by, groups=groups)

    def report(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        title: str | None = None,
        questions: Sequence[str] = (),
    ) -> str:
        """One HTML page that opens offline: the verdict, estimates, plots, priors and method.

        It is written to `path`, if one is given, and returned. `questions` are answered as by
        `prob`.
        """
        from posteriori.posterior.report import document

        return document.report(self.fit, path, title=title, questions=questions)

    def save(self, path: str | os.PathLike[str], *, rows: bool | None = None) -> None:
        """Write the posterior to a file that `po.load` reads.

        An earlier file is replaced only once the new one is whole. The file holds the model's
        columns of the data where `update` needs them. `rows=False` leaves them out, and
        `rows=True` keeps them in any case.
        """
        from posteriori.posterior.files import saving

        saving.save(self.fit, path, rows=rows)

    def to_arviz(self, *, log_likelihood: bool | None = None) -> Any:
        """The draws, sampler statistics, data and log likelihood, for the installed ArviZ.

        The log likelihood is included if it takes at most 400 MB, or as `log_likelihood` says.
        """
        return export.to_arviz(self.fit, log_likelihood)


def _unpickled(pickled: PickledFit) -> Posterior:
    return Posterior(pickled.restored())


def checked(fit: Fit, stacklevel: int = 3) -> Posterior:
    """The posterior of a fit, with an error or a warning if the fit has problems."""
    posterior = Posterior(fit)
    if not fit.ok:
        message = "\n".join(["The posterior cannot be trusted.", *fit.problems])
        if fit.settings.method == "auto":
            raise UnreliableError(message, posterior)
        warnings.warn(message, UnreliableWarning, stacklevel=stacklevel)
    return posterior
