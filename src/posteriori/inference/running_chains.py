"""`RunningChains`: a sampler that can go on, with every draw that it has made."""

from posteriori.inference.density.sample import Sample
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.methods.sampler import Report, Run, Sampler
from posteriori.methods.threads import Workers


class RunningChains:
    """The one part of a plan that changes. It keeps its draws, so going on twice gives the same.

    `density` turns the sampler's points into values of the unknowns.
    """

    def __init__(self, sampler: Sampler, density: UnconstrainedDensity) -> None:
        self.sampler = sampler
        self.density = density
        self.small_steps: bool | None = None  # as in the last warm-up, if there was one
        self._steps: list[str] = []
        self._history: Run | None = None

    def warm_up(self, small_steps: bool, workers: Workers, report: Report) -> None:
        """Adapt the sampler from where the chains stand, and forget any earlier draws."""
        with self.density.tolerating_errors():
            self._steps = self.sampler.prepare(workers, report, small_steps)
        self.small_steps = small_steps
        self._history = None

    def first_draws(self, count: int, workers: Workers, report: Report) -> Run:
        """The first `count` draws of each chain after the warm-up, made now if need be."""
        if self._history is None:
            self._history = self.sampler.run(count, workers, report)
        elif (missing := count - self._history.draws.shape[1]) > 0:
            self._history = self._history.followed_by(self.sampler.run(missing, workers, report))
        self.density.reraise()
        draws, gradients, statistics = self._history
        first_statistics = {name: values[:, :count] for name, values in statistics.items()}
        return Run(draws[:, :count], gradients[:, :count], first_statistics)

    def steps(self, run: Run) -> tuple[str, ...]:
        """What the sampler did, in sentences."""
        return tuple(self._steps)

    def sample(self, run: Run) -> Sample | None:
        """The draws as points of `density`; None if the sampler does not move by that density."""
        return None
