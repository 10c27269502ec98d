"""Fit a model by each route, and try the command. scripts/platforms runs this on each platform.

The first run writes its estimates to the file that is named. Later runs must agree with them.
"""

import json
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import posteriori as po

PLANTS = Path(__file__).resolve().parents[1] / "examples" / "data" / "plants.csv"
FORMULAS = {
    "height ~ water + soil": {},
    "height ~ water + (1 | bench)": {},
    "height ~ water + (water | bench)": {},
    "height ~ s(water)": {},
    "flowered ~ water + (1 | bench)": {"family": "bernoulli"},
    "aphids ~ water + (1 | bench) + (1 | soil)": {"family": "poisson"},
    "aphids ~ water": {"family": "negative_binomial", "method": "nuts"},
}
# In combined Monte Carlo errors. About 100 means are compared.
TOLERANCE = 4.5


def estimates(folder: Path) -> dict[str, list[float]]:
    """Each mean and its Monte Carlo error, from a fit that was saved and loaded."""
    found = {}
    for formula, options in FORMULAS.items():
        po.fit(formula, PLANTS, seed=1, **options).save(folder / "fit.posteriori")
        post = po.load(folder / "fit.posteriori")
        assert post.ok, post.problems
        print(f"  {formula}: by {post.method}", flush=True)
        for name, row in post.summary().iterrows():
            found[f"{formula}: {name}"] = [row["mean"], row["mcse_mean"]]
    return found


def compare(found: dict[str, list[float]], expected: dict[str, list[float]]) -> None:
    """Every mean is that of the first run, within their Monte Carlo errors."""
    assert found.keys() == expected.keys()
    for name, (mean, error) in found.items():
        other, other_error = expected[name]
        assert abs(mean - other) <= TOLERANCE * np.hypot(error, other_error) + 1e-9, name


def try_the_command(folder: Path) -> None:
    """Brackets in a name are no pattern, and a reader that leaves early is no error."""
    shutil.copy(PLANTS, folder / "data[1].csv")
    for decoy in ("data1.csv", "run1.html"):
        (folder / decoy).write_text("decoy")
    fit = [sys.executable, "-m", "posteriori", "fit", "data[1].csv", "height ~ water"]
    quietly = {"cwd": folder, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    subprocess.run([*fit, "--report", "run[1].html"], check=True, **quietly)
    assert (folder / "run[1].html").exists() and (folder / "run1.html").read_text() == "decoy"
    with subprocess.Popen(fit, stderr=subprocess.PIPE, **quietly) as process:
        process.stdout.close()
        assert b"Error" not in process.stderr.read()


def save_over_an_open_file(folder: Path) -> None:
    """Windows refuses that, and the message must say why."""
    path = folder / "fit.posteriori"
    with path.open("rb"):
        try:
            po.fit("height ~ water", PLANTS).save(path)
        except po.DataError as error:
            assert sys.platform == "win32" and "has it open" in str(error)


def main(record: Path) -> None:
    """Raise an AssertionError at the first thing that is wrong."""
    print(sys.platform, platform.machine(), "Python", platform.python_version(), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        found = estimates(Path(folder))
        try_the_command(Path(folder))
        save_over_an_open_file(Path(folder))
    if not record.exists():
        record.write_text(json.dumps(found))
    compare(found, json.loads(record.read_text()))
    print("  passed")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
