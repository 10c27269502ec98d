"""The fields that a file holds of the settings, the solution and a closed form.

The keys here are the file format, and stay when an attribute is renamed. To save a new field, add
it to the record and to both functions, and give it a value for earlier files in `migration`.
"""

from collections.abc import Callable, Mapping
from typing import NotRequired, TypedDict

import numpy as np

from posteriori.inference.problems import Kind, Problem
from posteriori.inference.settings import Settings
from posteriori.inference.solution import ClosedForm, Draws, Solution
from posteriori.model import Model
from posteriori.posterior.files.tags import BLOCK_TAGS, BLOCKS
from posteriori.reductions.conjugacy import Exact
from posteriori.reductions.conjugacy.block import BlockState


class SettingsRecord(TypedDict):
    """The saved fields of `Settings`."""

    method: str
    seed: int
    chains: int
    draws: int
    threads: int | None
    progress: bool | None
    step: float | None
    covariance: str | None


def of_settings(settings: Settings) -> SettingsRecord:
    """What a file holds of the settings."""
    return {
        "method": settings.method,
        "seed": settings.seed,
        "chains": settings.chains,
        "draws": settings.draws,
        "threads": settings.threads,
        "progress": settings.progress,
        "step": settings.step,
        "covariance": settings.covariance,
    }


def settings_from(record: SettingsRecord) -> Settings:
    """The inverse of `of_settings`."""
    return Settings(
        method=record["method"],
        seed=record["seed"],
        chains=record["chains"],
        draws=record["draws"],
        threads=record["threads"],
        progress=record["progress"],
        step=record["step"],
        covariance=record["covariance"],
    )


class SolutionRecord(TypedDict):
    """The saved fields of `Solution`. Its draws and its closed form are parts of their own."""

    method: str
    shape: tuple[int, int]
    steps: tuple[str, ...]
    problems: tuple[str, ...]
    statistics: Mapping[str, np.ndarray]
    independent: bool
    log_evidence: float | None
    log_evidence_error: float
    effective: float | None
    copies: int
    is_in_one_order: bool
    remarks: tuple[str, ...]
    thinned: NotRequired[tuple[str, ...]]


def of_solution(solution: Solution) -> SolutionRecord:
    """What a file holds of a solution. Problems are saved as their text."""
    return {
        "method": solution.method,
        "shape": solution.shape,
        "steps": solution.steps,
        "problems": tuple(str(problem) for problem in solution.problems),
        "statistics": solution.statistics,
        "independent": solution.independent,
        "log_evidence": solution.log_evidence,
        "log_evidence_error": solution.log_evidence_error,
        "effective": solution.effective,
        "copies": solution.copies,
        "is_in_one_order": solution.is_in_one_order,
        "remarks": solution.remarks,
        "thinned": solution.thinned,
    }


def solution_from(
    record: SolutionRecord,
    draws: Callable[[], Draws],
    closed_form: ClosedForm | None,
    absorbed_rows: int,
) -> Solution:
    """The inverse of `of_solution`, given the parts that are saved apart."""
    return Solution(
        method=record["method"],
        shape=record["shape"],
        steps=record["steps"],
        problems=tuple(Problem(Kind.LOADED, text) for text in record["problems"]),
        statistics=record["statistics"],
        independent=record["independent"],
        log_evidence=record["log_evidence"],
        log_evidence_error=record["log_evidence_error"],
        effective=record["effective"],
        copies=record["copies"],
        is_in_one_order=record["is_in_one_order"],
        remarks=tuple(record["remarks"]),
        thinned=tuple(record.get("thinned", ())),
        draws=draws,
        closed_form=closed_form,
        absorbed_rows=absorbed_rows,
    )


class BlockRecord(TypedDict):
    """One conjugate block: its tag, the names of its unknowns, and what it has learnt."""

    kind: str
    unknowns: list[str]
    power: float | None
    state: Mapping[str, np.ndarray]
    constant: float
    title: str


class ExactRecord(TypedDict):
    """The saved fields of `Exact`."""

    blocks: list[BlockRecord]
    constant: float


def of_exact(exact: Exact) -> ExactRecord:
    """What a file holds of a closed form."""
    blocks: list[BlockRecord] = []
    for block in exact.blocks:
        state = block.saved()
        blocks.append(
            {
                "kind": BLOCK_TAGS[type(block)],
                "unknowns": [unknown.name for unknown in block.unknowns],
                "power": state.power,
                "state": state.arrays,
                "constant": state.constant,
                "title": state.title,
            }
        )
    return {"blocks": blocks, "constant": exact.constant}


def exact_from(record: ExactRecord, model: Model) -> Exact:
    """Each block is made from the model's priors, and then given what it had learnt."""
    unclaimed = {unknown.name: unknown for unknown in model.unknowns}
    blocks = []
    for block in record["blocks"]:
        unknowns = [unclaimed.pop(name) for name in block["unknowns"]]
        state = BlockState(block["state"], block["constant"], block["title"], block["power"])
        blocks.append(BLOCKS[block["kind"]].restored(unknowns, state))
    if unclaimed:
        raise ValueError(f"there is no belief about {list(unclaimed)}")
    return Exact(tuple(blocks), record["constant"])
