import sys
import threading

import pytest

import posteriori as po
from posteriori import progress
from posteriori.progress import progress_bar


class Screen:
    """A standard error on which a test can wait for a text."""

    def __init__(self):
        self.text, self.changed = "", threading.Condition()

    def write(self, text):
        with self.changed:
            self.text += text
            self.changed.notify_all()

    def flush(self):
        pass

    def isatty(self):
        return False

    def shows(self, text):
        with self.changed:
            return self.changed.wait_for(lambda: text in self.text, timeout=60)


def screen_without_patience(monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", screen := Screen())
    return screen


def test_stages_share_one_line_which_is_cleared_at_the_end(monkeypatch):
    screen = screen_without_patience(monkeypatch)
    with progress_bar("Fitting\x1b", True), progress_bar("Sampling", True) as report:
        report(0.25)
        assert screen.shows("\rFitting: Sampling [#####...............] 25%")
    assert "\n" not in screen.text and not screen.text.split("\r")[-2].strip()


def test_a_notebook_shows_a_fit_in_a_stage_that_reports_nothing(monkeypatch):
    screen = screen_without_patience(monkeypatch)
    monkeypatch.setitem(sys.modules, "ipykernel", sys)

    def slow_to_state(m, y):
        assert screen.shows("\rFitting, ")
        m.p = po.Beta(1, 1)
        m.observe(y, po.Bernoulli(m.p))

    assert po.fit(slow_to_state, {"y": [0, 1, 1]})["p"].mean == pytest.approx(0.6)


@pytest.mark.parametrize("enabled", [None, False])
def test_a_pipe_gets_no_line(monkeypatch, enabled):
    screen = screen_without_patience(monkeypatch)
    threads = threading.active_count()
    with progress_bar("Fitting", enabled) as report:
        report(0.5)
        assert threading.active_count() == threads
    assert not screen.text
