"""Made-up rows that give a model its unknowns and priors, so that a file needs no real ones."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from posteriori.data import Table, encode, read_table
from posteriori.distributions import Flat
from posteriori.graph import Node, evaluate_draws
from posteriori.inference.rows.joining import Rows
from posteriori.inference.solution import Draws, by_symbol
from posteriori.model import FunctionRecipe, Model, Unknown
from posteriori.model.columns import values_or_labels


def skeleton_of(model: Model, table: Table, points: Draws) -> Rows | None:
    """A row per label, with typical values in the other columns; None if that is another model.

    A column that a prior or a recorded expression reads is a value per label, and stays.
    """
    wanted = fingerprint(model, points, rows=False)

    def rebuilt(rows: Rows) -> Rows | None:
        try:
            built = rows.build()
            same = not difference(wanted, fingerprint(built, points, rows=False))
        except (ValueError, IndexError, KeyError):
            return None
        return replace(rows, model=replace(built, notes=model.notes)) if same else None

    # A series has its times as labels only where it is recorded.
    named = [*model.unknowns, *(Unknown(k, node, Flat()) for k, node in model.recorded.items())]
    try:
        rows = Rows.of(model, table)
        few = rows.one_per_label(replace(model, unknowns=tuple(named)))
        usable = rows.table.take(rows.usable())
    except (ValueError, IndexError):
        return None
    if isinstance(model.recipe, FunctionRecipe) and not _rows_stand_alone(model.recipe):
        return None
    titles = [x.name for each in named for x in each.symbol.labels or () if x is not None]
    groups = {name for title in titles for name in (title, *title.split(":"))}
    columns, count = dict(few.table.columns), few.table.rows or 0
    varying = [k for k, each in columns.items() if each.length is not None and k not in groups]
    typical = {name: _typical(usable, name, count) for name in varying}
    # Which label of one grouping goes with which of another is a fact about a row, too.
    crossed = [name for name in columns if name in titles and columns[name].length is not None]
    if len(crossed) > 1 and not any(":" in title for title in titles):
        typical |= {name: _in_order(few.table, name) for name in crossed}
    found = rebuilt(replace(few, table=Table(columns | typical)))
    if found is not None or not isinstance(model.recipe, FunctionRecipe):
        return found
    outcomes = frozenset().union(*(each.columns for each in model.observations))
    kept = dict(columns)
    for name in sorted(typical, key=lambda each: each not in outcomes):
        trial = rebuilt(replace(few, table=Table(kept | {name: typical[name]})))
        if trial is not None:
            found, kept[name] = trial, typical[name]
        elif name in outcomes or rebuilt(replace(few, table=Table(kept))) is None:
            return None
    return found


def _rows_stand_alone(recipe: FunctionRecipe) -> bool:
    try:
        recipe.require_independent_rows()
    except ValueError:
        return False
    return True


def _in_order(table: Table, name: str) -> Any:
    codes = encode(table.labels(name))[1]
    firsts = np.unique(codes, return_index=True)[1]
    return table.take(np.resize(firsts, len(codes))).columns[name]


def _typical(table: Table, name: str, count: int) -> Any:
    """A low and a high value in turn. Order is kept across columns, so that k ≤ n still holds."""
    values = values_or_labels(table, name)
    turns = np.arange(count) % 2
    if values.ndim == 1 or values.dtype.kind in "iu":
        codes = values.reshape(len(values), -1)[:, 0] if values.ndim > 1 else encode(values)[1]
        is_amount = values.dtype.kind == "f" and (values % 1).any()
        if not is_amount or np.bincount(codes).min() > 1:
            order = np.argsort(codes, kind="stable")
            return table.take(order[(1 + turns) * len(order) // 3]).columns[name]
    ordered = np.sort(values, axis=0)
    low, high = ordered[: len(ordered) * 2 // 3 + 1], ordered[(len(ordered) - 1) // 3 :]
    return read_table({name: np.array([low.mean(0), high.mean(0)])[turns]}).columns[name]


def fingerprint(model: Model, points: Draws, rows: bool = True) -> dict[str, Any]:
    """What tells one model from another: each part's shape, labels and value at a few points."""
    parts: dict[str, Any] = {f"the prior of {u.name!r}": u.log_prior() for u in model.unknowns}
    found: dict[str, Any] = {}
    for name, node in model.recorded.items():
        found[f"the shape of {name!r}"] = list(node.shape)
        parts[f"the value of {name!r}"] = node
    for each in model.unknowns:
        found[f"the shape of {each.name!r}"] = list(each.symbol.shape)
        axes = (axis for axis in each.symbol.labels or () if axis is not None)
        found[f"the labels of {each.name!r}"] = [str(label) for axis in axes for label in axis]
    if rows:
        parts |= {f"the likelihood of {o.name!r}": o.log_likelihood() for o in model.observations}
        parts |= {f"factor {k}": term.sum() for k, term in enumerate(model.factors)}
    if all(u.name in points and points[u.name].shape[1:] == u.symbol.shape for u in model.unknowns):
        nodes = {key: part for key, part in parts.items() if isinstance(part, Node)}
        values = evaluate_draws(list(nodes.values()), by_symbol(model, points))
        with np.errstate(all="ignore"):
            for (key, node), value in zip(nodes.items(), values, strict=True):
                parts[key] = value.reshape(len(value), -1) @ np.cos(np.arange(node.size))
        found |= {key: np.ravel(value).astype(float).tolist() for key, value in parts.items()}
    return found


def difference(saved: dict[str, Any], given: dict[str, Any]) -> str | None:
    """The first part in which two fingerprints differ."""
    for key in (*given, *saved):
        ours, theirs = saved.get(key), given.get(key)
        if ours is None or theirs is None or len(ours) != len(theirs):
            return key
        if ours != theirs and not (
            isinstance(ours[0], float) and np.allclose(ours, theirs, 1e-9, 1e-9, equal_nan=True)
        ):
            return key
    return None
