"""The process that fits. Compiled code cannot be interrupted, but a process can be ended.

It reads pickled questions from the server that started it. For each it writes lines of progress,
and then a `Result` or an error.
"""

import io
import os
import pickle
import queue
import signal
import sys
import tempfile
import threading
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rich.text import Text

from posteriori.data import Table, read_table
from posteriori.errors import DataError, ModelError, UnreliableError
from posteriori.explorer.analysis.question import SEED, Question
from posteriori.explorer.analysis.result import Result, result_of
from posteriori.formula import read_named_priors
from posteriori.posterior.fitting import fit
from posteriori.posterior.posterior import Posterior

# For the progress bar: a terminal that is narrow enough for a phone, and has no colours
_TERMINAL = {"TERM": "xterm", "COLUMNS": "36", "NO_COLOR": "1"}


class _Fitted(NamedTuple):
    question: Question
    table: Table
    post: Posterior
    warned: list[str]


class _ProgressLine(io.StringIO):
    """Takes the place of the terminal, and passes on the line of the fit's progress bar."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        super().__init__()
        self._tell = tell

    def isatty(self) -> bool:
        return True

    def write(self, text: str) -> int:
        if line := " ".join(Text.from_ansi(text).plain.split()):
            self._tell(line)
        return len(text)


class _Worker:
    """Keeps its last fit, since other means need no new one."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._last: _Fitted | None = None

    def answer(self, question: Question, path: Path) -> Result:
        # Its temporary files lie beside the data, so the server removes them also after a Stop.
        tempfile.tempdir = str(path.parent)
        model = question._replace(priors=question.stated_priors, means="")
        if self._last is None or self._last.question != model:
            self._last = self._fit(model, path)
        self._tell("Writing the report")
        return result_of(self._last.post, question, self._last.table, self._last.warned)

    def _fit(self, question: Question, path: Path) -> _Fitted:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", UserWarning)
            self._tell("Reading the table")
            table = read_table(path, sheet=question.sheet or None)
            self._tell("Fitting")
            post = _whatever_the_verdict(question, table)
        return _Fitted(question, table, post, [str(warning.message) for warning in caught])


def _whatever_the_verdict(question: Question, table: Table) -> Posterior:
    try:
        return fit(
            question.formula,
            table,
            family=question.family,
            link=question.link or None,
            weights=question.weights or None,
            sampling_weights=question.sampling_weights or None,
            censored=question.censored or None,
            priors=read_named_priors(question.priors),
            seed=SEED,
            progress=True,
        )
    except UnreliableError as error:
        if error.posterior is None:
            raise
        return error.posterior


def main() -> None:
    """Answer questions until the server closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C is for the server
    questions = queue.SimpleQueue[tuple[Question, Path]]()
    replies, terminal = sys.stdout.buffer, sys.stderr

    def listen() -> None:
        try:
            while True:
                questions.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)  # the server has gone, even if it was killed

    def tell(message: str | Result | Exception) -> None:
        try:
            replies.write(pickle.dumps(message))
            replies.flush()
        except OSError:
            os._exit(0)  # likewise

    threading.Thread(target=listen, daemon=True).start()
    os.environ.update(_TERMINAL)
    sys.stdout = sys.stderr = _ProgressLine(tell)
    worker = _Worker(tell)
    while True:
        question, path = questions.get()
        try:
            tell(worker.answer(question, path))
        except (DataError, ModelError, UnreliableError) as error:
            tell(DataError(str(error)))
        except Exception as error:  # the page must not wait for ever
            traceback.print_exc(file=terminal)
            tell(DataError(f"posteriori failed here, with {type(error).__name__}: {error}"))


if __name__ == "__main__":
    main()
