"""Scores of single runs, and the table that compares stored results."""

from statistics import geometric_mean, median

import numpy as np

from .reference import MODELS, SCALE_TESTS, TOLERANCE, ess, mismatches, select
from .shapes import SHAPES

MOST_DIVERGENCES = 0.01


def score_run(folder: str, model: str, saved: dict) -> dict:
    """Summarise what a worker saved. The score is the smallest bulk or tail ESS per second."""
    scalars = list(select(folder, model, saved).values())
    bulk = min(ess(values, "bulk") for values in scalars)
    tail = min(ess(values, "tail", (0.05, 0.95)) for values in scalars)
    return {
        "seconds": float(saved["seconds"]),
        "cpu_seconds": float(saved["cpu_seconds"]),
        "bulk_ess": bulk,
        "ess": min(bulk, tail),
        "score": min(bulk, tail) / float(saved["seconds"]),
        "draws": scalars[0].shape[1],
        "divergent": int(saved["divergences"]) / scalars[0].size,
        "megabytes": float(saved["megabytes"]),
        "mismatches": mismatches(folder, model, saved) if model in MODELS else None,
        "means": [values.mean() for values in scalars],
        "errors": [values.std() / ess(values, "mean") ** 0.5 for values in scalars],
    }


def best_peer(results: dict[str, list[dict]]) -> str | None:
    """The highest median score among peers within 1% of divergences, else the least divergent.

    A peer that misses the reference on most seeds comes after all that do not.
    """

    def merit(peer):
        divergent = _median(results[peer], "divergent")
        right = median(not run["mismatches"] for run in results[peer]) >= 0.5
        return right, -max(divergent, MOST_DIVERGENCES), _median(results[peer], "score")

    return max((peer for peer in results if peer != "posteriori"), key=merit, default=None)


def table(results: dict[str, dict[str, list[dict]]]) -> str:
    """Markdown for runs by model and contestant: every contestant, then us against the best."""
    details, summary, ratios = [], [], {}
    for model, contestants in results.items():
        best = best_peer(contestants)
        for peer, runs in contestants.items():
            ratio = _median(runs, "score") / _median(contestants[best], "score") if best else None
            row = {"model": model, "contestant": peer} | _cells(model, runs, ratio)
            if model in SHAPES and best not in (None, peer):
                agreed = sum(_agrees(run, contestants[best]) for run in runs)
                row["seeds that match"] = f"{agreed} of {len(runs)}"
            details.append(row | ({"contestant": f"**{peer}**"} if peer == best else {}))
            if peer == "posteriori" and best:
                ratios[model] = ratio
                rival = _cells(model, contestants[best], 1)
                summary.append(_versus(row, best, rival))
    parts = [
        "Medians over seeds. The score is the smallest bulk or tail ESS per second; "
        "the best peer is in bold.",
        _markdown(details),
        _markdown(summary),
    ]
    for kind, models in (("reference models", MODELS), ("models of other shapes", SHAPES)):
        if found := [ratios[model] for model in models if model in ratios]:
            mean = _figure(geometric_mean(found))
            parts.append(f"Geometric mean of the ratios on {len(found)} {kind}: {mean}")
    return "\n\n".join(part for part in parts if part)


def _agrees(run: dict, others: list[dict]) -> bool:
    """Whether every mean is as near to that of the other runs, pooled, as chance allows."""
    means, errors = (np.array([each[key] for each in others]) for key in ("means", "errors"))
    error = np.hypot(run["errors"], np.linalg.norm(errors, axis=0) / len(others))
    return bool((np.abs(run["means"] - means.mean(0)) < TOLERANCE * error).all())


def _median(runs: list[dict], key: str) -> float:
    return median(run[key] for run in runs)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _cells(model: str, runs: list[dict], ratio: float | None) -> dict[str, str]:
    score, worst = _median(runs, "score"), min(run["score"] for run in runs)
    matched = sum(run["mismatches"] == [] for run in runs)
    notes = []
    if (draws := min(run["draws"] for run in runs)) < 1000:
        notes.append(f"shortened to {draws} draws a chain")
    if (draws := max(run["draws"] for run in runs)) > 1000:
        notes.append(f"extended up to {draws:,} draws a chain")
    if (divergent := _median(runs, "divergent")) >= 0.001:
        notes.append(f"{divergent:.1%} divergent")
    if model in SCALE_TESTS:
        notes.append(f"peak memory {max(run['megabytes'] for run in runs):,.0f} MB")
    return {
        "seeds": str(len(runs)),
        "seconds": _figure(_median(runs, "seconds")),
        "ESS": _figure(_median(runs, "ess")),
        "score": _figure(score),
        "worst score": _figure(worst),
        "worst / median": f"{worst / score:.2f}",
        "ratio to best peer": "" if ratio is None else _figure(ratio),
        "seeds that match": f"{matched} of {len(runs)}" if model in MODELS else "",
        "notes": "; ".join(notes),
    }


def _versus(ours: dict, best: str, rival: dict) -> dict[str, str]:
    return (
        {key: ours[key] for key in ("model", "seconds", "ESS", "score", "worst / median")}
        | {"best peer": best, "its seconds": rival["seconds"], "its score": rival["score"]}
        | {"ratio": ours["ratio to best peer"], "seeds that match": ours["seeds that match"]}
        | {"our notes": ours["notes"], "its notes": rival["notes"]}
    )


def _markdown(rows: list[dict[str, str]]) -> str:
    if not rows:
        return ""
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
