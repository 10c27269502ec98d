"""`Wanted`: what the options ask to be done with a posterior."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from posteriori.cli import answers, files, output
from posteriori.errors import ModelError

if TYPE_CHECKING:
    from posteriori.posterior.marginals.marginal import Marginal
    from posteriori.posterior.posterior import Posterior


class Result(NamedTuple):
    """The JSON object or the text to print, and the rows for `--export`."""

    shown: str | dict[str, object]
    exported: list[list[object]]


@dataclass(frozen=True)
class Wanted:
    """The options of `fit`, `update` and `show` that concern the result."""

    as_json: bool
    explain: bool
    questions: Sequence[str]
    report: str | None
    export: str | None
    save: str | None = None
    no_rows: bool = False
    means: Sequence[str] = ()
    effects: Sequence[str] = ()

    def check(self, inputs: Iterable[str]) -> None:
        """Refuse options that could not be met, before the work is done."""
        if self.no_rows and self.save is None:
            raise ModelError("--no-rows concerns the saved fit, so it needs --save PATH.")
        paths = {"--save": self.save, "--report": self.report, "--export": self.export}
        files.require_writable(paths, inputs)

    def result(self, posterior: Posterior) -> Result:
        """Save the fit and write its report; return what to print and to export.

        Saving comes first, so that a mistyped question costs no work.
        """
        from posteriori.posterior.files.saving import save
        from posteriori.posterior.report.wording import answer, probability_of

        if self.save is not None:
            holds = save(posterior.fit, self.save, rows=False if self.no_rows else None)
            if holds in ("rows", "some rows"):
                output.tell(
                    f"'{self.save}' holds rows of the data, which update needs. "
                    "To share a fit without them, add --no-rows."
                )
        chances = {question: probability_of(posterior.fit, question) for question in self.questions}
        averages = {
            "means": {text: answers.means_of(posterior, text) for text in self.means},
            "effects": {text: answers.effect_of(posterior, text) for text in self.effects},
        }
        if self.report is not None:
            posterior.report(self.report, questions=self.questions)
        tables = [table for asked in averages.values() for table in asked.values()]
        exported = [] if self.export is None else _exported_rows(posterior, tables)
        if self.as_json:
            found = output.as_json(posterior) | ({"probabilities": chances} if chances else {})
            for kind, asked in averages.items():
                if asked:
                    found[kind] = {text: answers.as_json(table) for text, table in asked.items()}
            return Result(found, exported)
        sentences = "\n".join(answer(*chance) for chance in chances.items())
        parts = [output.describe(posterior, self.explain), *map(repr, tables), sentences]
        return Result("\n\n".join(parts).rstrip(), exported)

    def deliver(self, posterior: Posterior) -> int:
        """Do all that was asked, and return the exit status."""
        result, exported = self.result(posterior)
        if isinstance(result, str):
            output.show(result)
        else:
            output.show_json(result)
        if self.export is not None:
            export_summary(self.export, ["parameter"], exported)
        return output.status_of(posterior)


STATISTICS = ("mean", "sd", "lower", "median", "upper", "rhat", "ess_bulk", "ess_tail", "mcse_mean")
# Columns of text after the statistics. Each is written only if some row has any.
_REMARKS = ("note", "meaning")


def _exported_rows(posterior: Posterior, tables: Sequence[Marginal]) -> list[list[object]]:
    """Each scalar's name, its `STATISTICS` and its `_REMARKS`: the parameters, then the answers."""
    from posteriori.posterior.marginals.meaning import caption

    parts = [("", output.statistics(posterior))]
    parts += [(" ".join(caption(x.scale, x.about)), output.statistics_by_name([x])) for x in tables]
    return [
        [name, *(row[key] for key in STATISTICS), row.get("note", ""), meaning]
        for meaning, statistics in parts
        for name, row in statistics.items()
    ]


def export_summary(path: str, keys: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Write rows that start with the `keys`, and end as those of `Wanted.result` do."""
    header = [*keys, *STATISTICS, *_REMARKS]
    written = [
        place
        for place in range(len(header))
        if place < len(header) - len(_REMARKS) or any(row[place] for row in rows)
    ]
    cells = ([row[place] for place in written] for row in rows)
    files.write_table(path, [header[place] for place in written], cells)
