"""`Stream`: what an estimator has learnt, and single rows that wait to be added to it."""

from typing import Any

# One call absorbs this many rows at little more than the cost of one.
_MOST_WAITING = 256


class Stream:
    """Holds a value that never changes, and whose `after_rows(rows)` gives its successor."""

    def __init__(self, state: Any) -> None:
        # One pair, replaced in one step, so that threads which predict cannot add a row twice.
        self._now: tuple[Any, list[Any]] = (state, [])

    @property
    def earlier(self) -> Any:
        """The state without the waiting rows, for what they cannot change."""
        return self._now[0]

    def current(self) -> Any:
        """The state after all rows."""
        state, waiting = self._now
        if waiting:
            state = state.after_rows(waiting)
            self._now = (state, [])
        return state

    def push(self, row: Any) -> None:
        """Add a row that has passed every check."""
        waiting = self._now[1]
        waiting.append(row)
        if len(waiting) >= _MOST_WAITING:
            self.current()
