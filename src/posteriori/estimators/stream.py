"""`Stream`: what an estimator has learnt, and single rows that wait to be added to it."""

from typing import Generic, Protocol, Self, TypeVar

# One call absorbs this many rows at little more than the cost of one.
_MOST_WAITING = 256


Row = TypeVar("Row")


class State(Protocol[Row]):
    """A value that never changes."""

    def after_rows(self, waiting: list[Row]) -> Self:
        """Its successor, with these rows too."""


class Stream(Generic[Row]):
    """Holds a state, and the rows that its successor will have."""

    def __init__(self, state: State[Row]) -> None:
        # One pair, replaced in one step, so that threads which predict cannot add a row twice.
        self._now: tuple[State[Row], list[Row]] = (state, [])

    @property
    def earlier(self) -> State[Row]:
        """The state without the waiting rows, for what they cannot change."""
        return self._now[0]

    def current(self) -> State[Row]:
        """The state after all rows."""
        state, waiting = self._now
        if waiting:
            state = state.after_rows(waiting)
            self._now = (state, [])
        return state

    def push(self, row: Row) -> None:
        """Add a row that has passed every check."""
        waiting = self._now[1]
        waiting.append(row)
        if len(waiting) >= _MOST_WAITING:
            self.current()
