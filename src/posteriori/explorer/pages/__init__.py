"""The pages, in the order in which they are listed."""

from importlib import import_module

from posteriori.explorer.page import Page

_MODULES = (
    "hypotheses",
    "mean",
    "certainty",
    "coin",
    "prediction",
    "two_modes",
    "regression",
    "pooling",
    "variance",
    "calibration",
    "your_data",
)
PAGES: list[Page] = [import_module(f"{__name__}.{name}").PAGE for name in _MODULES]
BY_PATH = {page.path: page for page in PAGES}
