"""Draw the ratios in the tables of docs/benchmarks.md: python -m benchmarks.chart"""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
# A section's heading, and what its ratios are
PANELS = {
    "Untuned mixed models": "R's time for an estimate over ours for a posterior",
    "Reference posteriors": "our effective draws a second over Stan's",
}


def ratios_under(heading: str, page: str) -> dict[str, float]:
    """The first cell and the bold one of each row in a section's table."""
    section = page.split(f"# {heading}\n")[1].split("\n#")[0]
    rows = re.findall(r"^\| (\S+) \|.*\*\*([\d.]+)\*\*", section, re.MULTILINE)
    return dict(sorted(((name, float(ratio)) for name, ratio in rows), key=lambda row: row[1]))


def main() -> None:
    page = (DOCS / "benchmarks.md").read_text("utf-8")
    figure = Figure(figsize=(9, 4), layout="constrained")
    for axes, (heading, label) in zip(figure.subplots(1, 2), PANELS.items(), strict=True):
        ratios = ratios_under(heading, page)
        axes.axvline(1, color="grey")
        axes.hlines(list(ratios), 1, list(ratios.values()), linewidth=1)
        axes.plot(list(ratios.values()), list(ratios), "o")
        axes.set(title=heading, xlabel=label, xscale="log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params(axis="x", which="minor", labelbottom=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images" / "speed.png", dpi=90)


if __name__ == "__main__":
    main()
