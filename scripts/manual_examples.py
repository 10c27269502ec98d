"""Runs the examples of the manual, and writes what they print and plot into its pages.

The `python` blocks of a page run in order, in one namespace, and state their own seeds. These parts
of a page are generated, so edits to them are lost:

- the `output` block under an example, which holds what it printed;
- the files of the pictures that follow it. A statement whose value is a Matplotlib figure fills
  the next of them, as it would show in a notebook. The author writes the picture's line;
- the lines after the command in a `console` block.
"""

import ast
import contextlib
import io
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

_UNFENCED_LINES = r"(?:(?!```).*\n)*"
_EXAMPLE = re.compile(
    rf"^```python\n(?P<code>{_UNFENCED_LINES})```\n"
    rf"(?:\n```output\n{_UNFENCED_LINES}```\n)?"
    r"(?P<pictures>(?:\n!\[.*\]\(.*\)\n)*)",
    re.MULTILINE,
)
_COMMAND = re.compile(
    rf"^```console\n\$ posteriori (?P<arguments>.*)\n{_UNFENCED_LINES}```\n", re.MULTILINE
)

# Dots per inch at which the widest plot about fills the site's column of text.
_RESOLUTION = 90
# Colours in a picture's palette: enough for smooth edges, at a third of the size of full colour.
_PALETTE_SIZE = 128


def blocks_of(page: Path) -> list[str]:
    """The code of each example on a page."""
    return [example["code"] for example in _EXAMPLE.finditer(page.read_text("utf-8"))]


def run_block(code: str, page: Path, namespace: dict[str, object]) -> list[Figure]:
    """Runs one example, and returns the figures that are the values of its statements."""
    figures = []
    for statement in ast.parse(code, str(page)).body:
        if isinstance(statement, ast.Expr):
            value = eval(compile(ast.Expression(statement.value), str(page), "eval"), namespace)
            if isinstance(value, Figure):
                figures.append(value)
        else:
            exec(compile(ast.Module([statement], []), str(page), "exec"), namespace)
    return figures


@contextlib.contextmanager
def scratch_folder() -> Iterator[None]:
    """Works in an empty folder that has `examples`, since examples read those and write files."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("examples").symlink_to(ROOT / "examples")
        yield


def with_fresh_results(page: Path) -> str:
    """The text of a page with what its examples print today. Its pictures are drawn again."""
    namespace: dict[str, object] = {"__name__": "__main__"}

    def rerun_example(example: re.Match[str]) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            figures = run_block(example["code"], page, namespace)
        paths = re.findall(r"\]\((.*)\)", example["pictures"])
        if len(paths) != len(figures):
            raise SystemExit(
                f"{page}: {len(paths)} pictures follow this example, which shows "
                f"{len(figures)} figures.\n\n{example['code']}"
            )
        for figure, path in zip(figures, paths, strict=True):
            _save_small(figure, page.parent / path)
        lines = _trimmed(printed.getvalue())
        output = f"\n```output\n{lines}```\n" if lines else ""
        return f"```python\n{example['code']}```\n{output}{example['pictures']}"

    with scratch_folder():
        text = _EXAMPLE.sub(rerun_example, page.read_text("utf-8"))
        return _COMMAND.sub(_rerun_command, text)


def _rerun_command(block: re.Match[str]) -> str:
    command = [sys.executable, "-m", "posteriori", *shlex.split(block["arguments"])]
    printed = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
    return f"```console\n$ posteriori {block['arguments']}\n{_trimmed(printed)}```\n"


def _trimmed(printed: str) -> str:
    return "".join(f"{line.rstrip()}\n" for line in printed.rstrip().splitlines())


def _save_small(figure: Figure, path: Path) -> None:
    drawn = io.BytesIO()
    figure.savefig(drawn, format="png", dpi=_RESOLUTION, facecolor="white")
    picture = Image.open(drawn).convert("RGB")
    picture.quantize(_PALETTE_SIZE, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


def main(names: list[str]) -> None:
    """Brings the named pages up to date, or all pages if none is named."""
    for page in [Path(name).resolve() for name in names] or PAGES:
        print(page.relative_to(ROOT), flush=True)
        page.write_text(with_fresh_results(page), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
