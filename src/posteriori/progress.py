"""A line of progress on standard error, which appears only when work takes long."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

PATIENCE_SECONDS = 1.5
_REDRAW_SECONDS = 0.2
_BAR_CHARACTERS = 20


@dataclass
class _Stage:
    """A piece of work. `share` is how much of it is done, if that is known."""

    label: str
    share: float | None = None

    def report(self, share: float) -> None:
        self.share = share

    def __str__(self) -> str:
        if self.share is None:
            return self.label
        done = round(_BAR_CHARACTERS * self.share)
        return f"{self.label} [{'#' * done:.<{_BAR_CHARACTERS}}] {self.share:.0%}"


# The stages within one another that the line shows, from the outermost; None if there is no line.
_STAGES: ContextVar[list[_Stage] | None] = ContextVar("stages", default=None)


@contextmanager
def progress_bar(label: str, enabled: bool | None = None) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the share of the work done, from 0 to 1.

    With `enabled=None` the line is drawn only where standard error is a terminal or a notebook.
    Within another such block, the work is a stage of that block's line.
    """
    if enabled is None:
        enabled = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    stage = _Stage("".join(filter(str.isprintable, label)))  # it may hold a column's name
    if not enabled:
        yield stage.report
    elif (stages := _STAGES.get()) is not None:
        stages.append(stage)
        try:
            yield stage.report
        finally:
            stages.pop()
    else:
        with _line_of([stage]):
            yield stage.report


@contextmanager
def _line_of(stages: list[_Stage]) -> Iterator[None]:
    """A thread draws the line, so that it also moves during work that reports nothing."""
    finished = threading.Event()
    thread = threading.Thread(target=_draw, args=(stages, finished), daemon=True)
    outer = _STAGES.set(stages)
    thread.start()
    try:
        yield
    finally:
        _STAGES.reset(outer)
        finished.set()
        thread.join()


def _draw(stages: list[_Stage], finished: threading.Event) -> None:
    """A carriage return is the only control character that terminals and notebooks both know."""
    start, width = time.monotonic(), 0
    wait = PATIENCE_SECONDS
    while not finished.wait(wait):
        text = f"{': '.join(map(str, stages))}, {time.monotonic() - start:.0f} s"
        width = max(width, len(text))
        print(f"\r{text:<{width}}", end="", file=sys.stderr, flush=True)
        wait = _REDRAW_SECONDS
    if width:
        print(f"\r{'':<{width}}\r", end="", file=sys.stderr, flush=True)
