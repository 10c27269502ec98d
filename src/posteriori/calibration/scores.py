"""Accuracy and proper scoring rules for class probabilities."""

import numpy as np
from numpy.typing import ArrayLike

from posteriori.calibration.inputs import as_labels, as_logits, as_probabilities, row_blocks
from posteriori.errors import ModelError


def softmax(logits: ArrayLike, temperature: float = 1.0) -> np.ndarray:
    """Class probabilities, p ∝ exp(logits / temperature), shaped (rows, classes).

    A single column is read as the log odds of class 1, and gives two columns.
    """
    if not 0 < temperature < np.inf:
        raise ModelError(f"temperature is {temperature}, but must be positive and finite.")
    logits, top = as_logits(logits)
    probs = np.empty(logits.shape, logits.dtype)
    for rows in row_blocks(logits):
        block = np.subtract(logits[rows], top[rows, None], out=probs[rows])
        block /= temperature
        np.exp(block, out=block)
        block /= block.sum(axis=1, keepdims=True)
    return probs


def accuracy(probs: ArrayLike, labels: ArrayLike) -> float:
    """The share of rows whose most probable class is the label."""
    probs, predicted = as_probabilities(probs)
    return float(np.mean(predicted == as_labels(labels, probs)))


def log_loss(probs: ArrayLike, labels: ArrayLike) -> float:
    """The mean of -log p(label), in nats. It is infinite if a label was given probability 0."""
    probs, _ = as_probabilities(probs)
    with np.errstate(divide="ignore"):
        return float(np.mean(-np.log(_of_label(probs, labels))))


def brier(probs: ArrayLike, labels: ArrayLike) -> float:
    """The mean squared error of the probabilities, summed over the columns given."""
    probs, _ = as_probabilities(probs)
    right = _of_label(probs, labels)
    if probs.ndim == 1:
        return float(np.mean((1 - right) ** 2))
    # Σ_c (p_c - [c is the label])² = Σ_c p_c² - 2 p_label + 1
    squares = np.einsum("ij,ij->i", probs, probs, dtype=np.float64)
    return float(np.mean(squares - 2 * right + 1))


def _of_label(probs: np.ndarray, labels: ArrayLike) -> np.ndarray:
    labels = as_labels(labels, probs)
    if probs.ndim == 1:
        return np.where(labels == 1, probs, 1 - probs).clip(0, 1).astype(np.float64)
    return probs[np.arange(len(probs)), labels].astype(np.float64)
