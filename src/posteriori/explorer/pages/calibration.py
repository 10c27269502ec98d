"""A reliability diagram, and the temperature that straightens it."""

from functools import cache

import numpy as np

from posteriori import calibration
from posteriori.arrays import FloatArray, IntArray
from posteriori.explorer.charts import live_chart
from posteriori.explorer.controls import Button, Slider, State, even
from posteriori.explorer.page import Figure, Page, View
from posteriori.plots.chart import Slot

_TEMPERATURES = even(0.2, 8, 0.05)


@cache
def _classifier() -> tuple[FloatArray, IntArray]:
    rng = np.random.default_rng(0)
    truth = 1.5 * rng.normal(size=(3000, 4))
    return 2.5 * truth, (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)


def _fit(state: State) -> None:
    best = calibration.fit_temperature(*_classifier())
    state.temperature = min(_TEMPERATURES, key=lambda stop: abs(stop - best))


def _show(state: State) -> View:
    logits, labels = _classifier()
    probs = calibration.softmax(logits, state.temperature)
    bins = calibration.reliability(probs, labels)
    loss, accuracy = calibration.log_loss(probs, labels), calibration.accuracy(probs, labels)
    x = bins.confidence
    return View(
        [
            Figure("Calibration error, ECE", bins.ece, "bins.ece"),
            Figure("ECE by chance alone", bins.floor, "bins.floor", role="guide"),
            Figure("Log loss", loss, "calibration.log_loss(probs, labels)"),
            Figure("Accuracy", accuracy, "calibration.accuracy(probs, labels)", ".1%", "guide"),
        ],
        f"""
        import numpy as np
        from posteriori import calibration

        rng = np.random.default_rng(0)
        truth = 1.5 * rng.normal(size=(3000, 4))  # simulated
        labels = (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)
        probs = calibration.softmax(2.5 * truth, {state.temperature})
        bins = calibration.reliability(probs, labels)
        """,
        {
            "rows": (x - 0.008, x + 0.008, 0, bins.count / len(labels)),
            "ideal": ([0, 1], [0, 1]),
            "intervals": (x, bins.low, x, bins.high),
            "bins": (x, bins.frequency),
        },
        "Find the best picks the temperature with the least log loss. The ECE may be least at a "
        "slightly different one.",
    )


PAGE = Page(
    "calibration",
    "Calibration",
    "A classifier that says 90% should be right nine times in ten. This simulated one is too sure "
    "of itself, so its dots lie below the diagonal. Raise the temperature, which divides its "
    "logits, until they line up. Accuracy never moves: only the confidence changes.",
    [
        Slider("temperature", "Temperature", 1.0, _TEMPERATURES),
        Button("Find the best", _fit),
    ],
    [
        live_chart(
            "Reliability",
            "stated confidence",
            "share that was right",
            [
                Slot("rows", "bars", "likelihood", "share of the rows", opacity=0.5),
                Slot("ideal", "dashes", "guide", "calibrated"),
                Slot("intervals", "segments", "posterior"),
                Slot("bins", "dots", "posterior", "observed, with 95% interval"),
            ],
            x=(0.2, 1.02),
            y=(0, 1.02),
        )
    ],
    _show,
    terms={
        "Log loss": "The average of −log of the probability that was given to the true class.",
        "ECE": "The expected calibration error: the average gap between the dots and the diagonal, "
        "weighted by their rows.",
    },
    summary="Is a classifier right as often as it claims? One temperature can mend it.",
)
