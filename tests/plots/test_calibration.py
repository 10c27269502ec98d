import io

import matplotlib as mpl
import numpy as np
import pytest
from numpy.testing import assert_allclose

from posteriori.calibration import coverage, reliability
from posteriori.plots.canvas import literal, new_figure


def drawn_text(figure):
    buffer = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer, format="svg")
    return buffer.getvalue()


@pytest.mark.parametrize("label", ["$x$", r"$\nothing{$", r"a\$b$c", "_hidden"])
def test_labels_stay_text(label):
    figure, axes = new_figure()
    axes[0, 0].plot([0, 1], label=literal(label))
    axes[0, 0].legend()
    assert f"{label}</text>" in drawn_text(figure)


def test_reliability_diagram_shows_the_bins():
    figure = reliability([0.1, 0.1, 0.9, 0.9], [0, 1, 1, 1]).plot("$x$")
    assert_allclose(figure.axes[0].lines[1].get_xydata(), [[0.1, 0.5], [0.9, 1]])
    assert "$x$</text>" in drawn_text(figure)


def test_pit_plot_counts_every_row():
    figure = coverage(np.linspace(0, 1, 100), [0.9, 0.5]).plot("$x$")
    assert figure.axes[0].patches[0].get_data().values.tolist() == [25] * 4
    assert_allclose(figure.axes[1].lines[1].get_xydata(), [[0.5, 0.5], [0.9, 0.9]])
    assert "$x$</text>" in drawn_text(figure)
