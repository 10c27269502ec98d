"""`Question`: a file and a model as the form states them, and the same as a command or a script."""

import os
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from posteriori.errors import DataError
from posteriori.explorer.controls import File

SEED = 1
REPORT, TABLE, SAVED_FIT = "report.html", "table.csv", "posterior.fit"
# Ends a default prior that is not about its parameter as that is reported
AT_THE_MEANS = " at the predictors' means"


class Question(NamedTuple):
    """An option that is not used is "". `priors` are lines, and `means` is a column."""

    file: File
    sheet: str
    formula: str
    family: str
    link: str
    weights: str
    sampling_weights: str
    censored: str
    priors: tuple[str, ...]
    means: str

    @property
    def options(self) -> dict[str, str]:
        """Those of `fit` that are used, but for the priors."""
        names = ("family", "link", "weights", "sampling_weights", "censored")
        return {name: getattr(self, name) for name in names if getattr(self, name)}

    @property
    def stated_priors(self) -> tuple[str, ...]:
        """The lines that do not just repeat a default."""
        return tuple(line for line in self.priors if not line.endswith(AT_THE_MEANS))

    def differs_only_in_priors_from(self, other: "Question") -> bool:
        """Whether both are about the same data and likelihood."""
        return self._replace(priors=(), means="") == other._replace(priors=(), means="")

    def command(self) -> str:
        """A command for a POSIX shell that writes the same three files."""
        name = self.file.name
        words = ["posteriori", "fit", f"./{name}" if name.startswith(("-", "~")) else name]
        words.append(self.formula)
        for option, value in self.options.items():
            words += ["--" + option.replace("_", "-"), value]
        words += ["--sheet", self.sheet] if self.sheet else []
        words += ["--means", self.means, "--effect", self.means] if self.means else []
        for line in self.stated_priors:
            words += ["--prior", line]
        # The command refuses to write over its input.
        table = f"summary-{TABLE}" if name.lower() == TABLE else TABLE
        words += ["--seed", str(SEED), "--report", REPORT, "--export", table, "--save", SAVED_FIT]
        return shlex.join(words)

    def script(self) -> str:
        """Python that makes the same fit, as `post`."""
        options = "".join(f"{name}={value!r}, " for name, value in self.options.items())
        sheet = f", sheet={self.sheet!r}" if self.sheet else ""
        lines = [
            "import posteriori as po",
            "from posteriori.data import read_table",
            "from posteriori.formula import read_named_priors",
            "",
            f"data = read_table({self.file.name!r}{sheet})",
            f"formula = {self.formula!r}",
            f"priors = read_named_priors({list(self.stated_priors)!r})",
            f"post = po.fit(formula, data, {options}priors=priors, seed={SEED})",
            f"post.report({REPORT!r})",
        ]
        return "\n".join(lines)


@contextmanager
def on_disk(name: str, content: bytes) -> Iterator[Path]:
    """A copy of an upload that lasts no longer than its use. Messages name the original."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        try:
            path.write_bytes(content)
        except (OSError, ValueError):
            raise DataError(f"Cannot use the name {name[:60]!r}. Rename the file.") from None
        try:
            yield path
        except DataError as error:
            raise DataError(str(error).replace(folder + os.sep, "")) from None
