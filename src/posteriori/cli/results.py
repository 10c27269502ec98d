"""`Wanted`: what the options ask to be done with a posterior."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from posteriori.cli import answers, files, output
from posteriori.errors import ModelError

if TYPE_CHECKING:
    from posteriori.posterior.posterior import Posterior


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

    def result(self, posterior: Posterior) -> str | dict[str, object]:
        """Save the fit and write its report; return the JSON object or the text to print.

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
        if self.as_json:
            found = output.as_json(posterior) | ({"probabilities": chances} if chances else {})
            for kind, asked in averages.items():
                if asked:
                    found[kind] = {text: answers.as_json(table) for text, table in asked.items()}
            return found
        tables = [repr(table) for asked in averages.values() for table in asked.values()]
        sentences = "\n".join(answer(*chance) for chance in chances.items())
        return "\n\n".join([output.describe(posterior, self.explain), *tables, sentences]).rstrip()

    def deliver(self, posterior: Posterior) -> int:
        """Do all that was asked, and return the exit status."""
        result = self.result(posterior)
        if isinstance(result, str):
            output.show(result)
        else:
            output.show_json(result)
        if self.export is not None:
            export_summary(self.export, ["parameter"], summary_rows(posterior))
        return output.status_of(posterior)


FIGURES = ("mean", "sd", "lower", "median", "upper", "rhat", "ess_bulk", "ess_tail", "mcse_mean")


def summary_rows(posterior: Posterior) -> list[list[object]]:
    """Each scalar's name, its `FIGURES`, and why it lacks a mean or an sd."""
    named = output.statistics(posterior).items()
    return [[name, *(row[key] for key in FIGURES), row.get("note", "")] for name, row in named]


def export_summary(path: str, keys: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Write rows that end as `summary_rows` do. The notes get a column only if there are any."""
    header = [*keys, *FIGURES, *(["note"] if any(row[-1] for row in rows) else [])]
    files.write_table(path, header, (row[: len(header)] for row in rows))
