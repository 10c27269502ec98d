"""Scores and labels checked once, where they enter."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from posteriori.errors import DataError

_BLOCK_ENTRIES = 1 << 16  # small enough that a block and its temporaries stay in cache
_ONE = 1 + 1e-6
_SUM_TOLERANCE = 0.02  # files often hold probabilities rounded to two or three places


def row_blocks(array: np.ndarray) -> Iterator[slice]:
    """Slices that cover the rows of a table a cache-sized block at a time."""
    step = max(1, _BLOCK_ENTRIES // max(1, array[0].size))
    return (slice(start, start + step) for start in range(0, len(array), step))


def as_floats(values: ArrayLike, name: str) -> np.ndarray:
    """Single or double precision numbers from an array, a list, a frame or a tensor."""
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        values = tensor.float() if tensor.element_size() < 4 else tensor
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.result_type(values, np.float32)), np.nan)
        array = np.asarray(values)
        if array.dtype not in (np.float32, np.float64):
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"'{name}' must hold only numbers, in rows of one length: {error}."
        ) from None
    if array.size == 0:
        raise DataError(f"'{name}' is empty; at least one row is needed.")
    return array


def refuse_rows(bad: np.ndarray, values: np.ndarray, name: str, need: str) -> None:
    """Raise for the first row that `bad` marks, if any."""
    if bad.any():
        where = np.unravel_index(bad.argmax(), bad.shape)
        row = f" in row {where[0]} (counting from 0)" if where else ""
        raise DataError(f"'{name}' is {values[where]:g}{row}, but {need}.")


def _as_scores(values: ArrayLike, name: str) -> np.ndarray:
    scores = as_floats(values, name)
    if scores.ndim not in (1, 2):
        raise DataError(
            f"'{name}' has shape {scores.shape}, but must be (rows, classes), or (rows,) for the "
            "second of two classes."
        )
    return scores[:, 0] if scores.shape[1:] == (1,) else scores


def as_probabilities(values: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities shaped (rows, classes), or (rows,) for class 1 of two, and each top class."""
    probs = _as_scores(values, "probs")
    table = probs.reshape(len(probs), -1)
    top, totals = np.empty(len(table), np.intp), np.empty(len(table))
    lowest = np.zeros(())
    for rows in row_blocks(table):  # one trip through memory serves all three
        block = table[rows]
        top[rows], totals[rows] = block.argmax(axis=1), np.einsum("ij->i", block)
        lowest = np.minimum(lowest, block.min())
    if not (lowest >= 0 and table[np.arange(len(table)), top].max() <= _ONE):
        need = "probabilities lie between 0 and 1. If these are logits, apply softmax first"
        refuse_rows(~((probs >= 0) & (probs <= _ONE)), probs, "probs", need)
    if probs.ndim == 1:
        return probs, probs > 0.5
    # Rounding errors add up as the root of their number.
    tolerance = min(0.25, _SUM_TOLERANCE * max(1, probs.shape[1] / 3) ** 0.5)
    need = "each row must sum to 1. Give a column for every class"
    refuse_rows(abs(totals - 1) > tolerance, totals, "the sum of probs", need)
    return probs, top


def as_logits(values: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Logits shaped (rows, classes), and the largest in each row. -inf rules a class out."""
    logits = _as_scores(values, "logits")
    if logits.ndim == 1:  # log odds of class 1
        logits = np.stack([np.minimum(-logits, 0), np.minimum(logits, 0)], axis=1)
    top = logits.max(axis=1)
    refuse_rows(~np.isfinite(top), top, "logits", "must be finite. Correct or drop that row")
    return logits, top


def as_labels(values: ArrayLike, scores: np.ndarray) -> np.ndarray:
    """One class number for each row of `scores`."""
    labels = as_floats(values, "labels")
    if labels.shape not in ((len(scores),), (len(scores), 1)):
        raise DataError(
            f"'labels' has shape {labels.shape}, but there are {len(scores)} rows of scores. "
            "Give one class number per row; for one-hot labels that is labels.argmax(1)."
        )
    labels = labels.ravel()
    classes = 2 if scores.ndim == 1 else scores.shape[1]
    valid = (labels >= 0) & (labels < classes) & (labels == np.floor(labels))
    need = f"must be a class number from 0 to {classes - 1}, in the order of the score columns"
    refuse_rows(~valid, labels, "labels", need)
    return labels.astype(np.intp)
