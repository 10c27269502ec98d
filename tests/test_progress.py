import sys
import threading
from dataclasses import replace

import pandas as pd
import pytest

import posteriori as po
from posteriori import progress
from posteriori.data.batches import batches_of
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


def test_a_pass_over_a_file_shows_the_share_that_it_has_read(monkeypatch, tmp_path):
    screen = screen_without_patience(monkeypatch)
    pd.DataFrame({"y": range(4)}).to_parquet(path := tmp_path / "rows.parquet", row_group_size=1)

    def last_value(table):
        last = table.numbers("y")[-1]
        assert screen.shows(f"] {last / 4:.0%}") if last else screen.shows("Passing over the rows")
        return last

    assert replace(batches_of(path, 1), progress=True).fold(["y"], last_value, max) == 3
