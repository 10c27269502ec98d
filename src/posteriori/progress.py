"""A progress bar on standard error that appears only when work takes long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

PATIENCE_SECONDS = 1.5


@contextmanager
def progress_bar(label: str, enabled: bool | None = None) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the share of the work done, from 0 to 1.

    With `enabled=None` the bar is drawn only where standard error is a terminal or a notebook.
    """
    if enabled is None:
        enabled = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    appears_at = time.monotonic() + PATIENCE_SECONDS
    bar = None

    with ExitStack() as stack:

        def report(share: float) -> None:
            nonlocal bar
            if not enabled or time.monotonic() < appears_at:
                return
            if bar is None:
                from rich.console import Console
                from rich.markup import escape
                from rich.progress import Progress

                bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
                bar.add_task(escape(label), total=1)
            bar.update(bar.task_ids[0], completed=share)

        yield report
