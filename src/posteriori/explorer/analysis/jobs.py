"""Fits that run in the background, each in a process that Stop can end."""

import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from posteriori.errors import DataError
from posteriori.explorer.analysis.question import Question, on_disk
from posteriori.explorer.analysis.result import Result
from posteriori.explorer.store import Store

# Fits whose results are kept. A tab needs its last two or three.
_MOST_KEPT = 24
# A further fit stops the oldest, which a closed tab may have left behind.
_MOST_RUNNING = 3
# -P keeps Python from importing files of the current folder.
_WORKER = [sys.executable, "-P", "-m", "posteriori.explorer.analysis.worker"]
STOPPED = "The fit was stopped. Your file and formula are kept."
_CROWDED_OUT = f"The fit was stopped, since {_MOST_RUNNING} later ones were running. Fit again."
_DIED = "The fit's process ended without an answer, perhaps for lack of memory."

_lock = threading.Lock()
_running: list["Job"] = []
# At most one. It saves the next fit the time of importing and compiling.
_idle_workers: list[subprocess.Popen[bytes]] = []


class Job:
    """One fit, which starts at once. It ends with either a `result` or a `problem`."""

    def __init__(self, question: Question, content: bytes) -> None:
        self.question = question
        self.result: Result | None = None
        self.problem = ""
        self._stage, self._started = "Starting", time.monotonic()
        with _lock:
            self._worker = _a_worker()
            _running.append(self)
            too_many = _running[:-_MOST_RUNNING]
        for job in too_many:
            job.stop(_CROWDED_OUT)
        threading.Thread(target=self._run, args=[content], daemon=True).start()

    @property
    def progress(self) -> str:
        """What it is doing, and since when; "" once it has ended."""
        if self.result or self.problem:
            return ""
        return f"{time.monotonic() - self._started:.0f} s · {self._stage}"

    def stop(self, reason: str = STOPPED) -> None:
        """End it, if it is still running."""
        with _lock:
            if self in _running:
                _running.remove(self)
                self.problem = reason
                self._worker.kill()

    def _run(self, content: bytes) -> None:
        result, problem = None, ""
        try:
            with on_disk(self.question.file.name, content) as path:
                result = self._ask_worker(path)
        except DataError as error:
            problem = str(error)
        except (EOFError, OSError, pickle.UnpicklingError):
            problem = _DIED
        with _lock:
            was_stopped = self not in _running
            if not was_stopped:
                _running.remove(self)
                self.result, self.problem = result, problem
            if not (was_stopped or problem == _DIED or _idle_workers):
                _idle_workers.append(self._worker)
                return
        _dismiss(self._worker)

    def _ask_worker(self, path: Path) -> Result:
        assert self._worker.stdin and self._worker.stdout
        self._worker.stdin.write(pickle.dumps((self.question, path)))
        self._worker.stdin.flush()
        while isinstance(message := pickle.load(self._worker.stdout), str):
            self._stage = message
        if isinstance(message, DataError):
            raise message
        return message


JOBS = Store[Job](_MOST_KEPT)


def _a_worker() -> subprocess.Popen[bytes]:
    while _idle_workers:
        if (worker := _idle_workers.pop()).poll() is None:
            return worker
    pipe = subprocess.PIPE
    return subprocess.Popen(_WORKER, stdin=pipe, stdout=pipe, start_new_session=True)


def _dismiss(worker: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), worker:  # which closes its pipes, and waits for it
        worker.kill()
