"""`posteriori fit`, as a user meets it."""

import json
import os
import runpy
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import posteriori as po
from posteriori.cli import fit, main
from posteriori.inference import fitting

EXAMPLES = Path(__file__).parents[2] / "examples" / "data"
PLANTS = str(EXAMPLES / "plants.csv")
COMMAND = [sys.executable, "-m", "posteriori"]


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def write(folder, text):
    (folder / "data.csv").write_text(text, encoding="utf-8")
    return str(folder / "data.csv")


def test_json_is_the_unrounded_fit(capsys):
    options = ["--prior", "water=Normal(0, 5)", "--prior", "sigma=4", "--seed", "3", "--json"]
    assert main(["fit", PLANTS, "height ~ water", *options, "--draws", "500", "--chains", "2"]) == 0
    found = strict_json(capsys.readouterr().out)
    priors = {"water": po.Normal(0, 5), "sigma": 4}
    post = po.fit("height ~ water", PLANTS, priors=priors, seed=3, draws=500, chains=2)
    assert (found["method"], found["ok"], found["problems"]) == (post.method, True, [])
    assert found["rows"] == 240
    assert found["summary"]["water"]["mean"] == post["water"].mean
    assert found["summary"]["sigma"]["mean"] == 4


@pytest.mark.parametrize("line", fit.EXAMPLES.splitlines()[2:])
def test_the_examples_in_the_help_run(line, monkeypatch, capsys, tmp_path):
    shutil.copy(PLANTS, tmp_path)
    monkeypatch.chdir(tmp_path)
    assert main([*shlex.split(line)[1:], "--seed", "1"]) == 0
    assert "water" in capsys.readouterr().out


def test_the_help_lists_every_family(capsys):
    from posteriori.formula.outcomes.families import FAMILIES

    assert main(["fit", "--help"]) == 0
    words = capsys.readouterr().out.replace(",", " ").replace(".", " ").split()
    assert set(FAMILIES) <= set(words)


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"posteriori {po.__version__}\n"


def test_the_example_tables_are_what_their_script_makes(tmp_path):
    runpy.run_path(str(EXAMPLES / "simulate.py"))["main"](tmp_path)
    for name in ("plants.csv", "pumps.csv"):
        assert (tmp_path / name).read_text() == (EXAMPLES / name).read_text()


def test_a_censored_fit_finds_what_was_simulated(capsys):
    arguments = [str(EXAMPLES / "pumps.csv"), "months ~ bearing + load", "--family", "weibull"]
    assert main(["fit", *arguments, "--censored", "running", "--seed", "1", "--json"]) == 0
    summary = strict_json(capsys.readouterr().out)["summary"]
    for name, truth in {"shape": 1.7, "load": -1.3, "bearing[T.sealed]": 0.4}.items():
        assert abs(summary[name]["mean"] - truth) < 3 * summary[name]["sd"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere.csv", "y ~ x"], "nowhere.csv"),
        ([PLANTS, "height ~ watr"], "Did you mean 'water'"),
        ([PLANTS, "height ~ water +"], "Cannot read"),
        ([PLANTS, "height ~ water", "--prior", "water"], "NAME=PRIOR"),
        ([PLANTS, "height ~ water", "--draws", "0"], "draws"),
        ([PLANTS, "height ~ water", "--method", "magic"], "magic"),
        ([PLANTS, "height ~ water", "--by", "sol"], "Did you mean 'soil'"),
        ([PLANTS, "height ~ water", "--famly", "poisson"], "--family"),
        (["height ~ water", PLANTS], "comes before the formula"),
        ([PLANTS], "FORMULA"),
    ],
)
def test_a_mistake_gives_status_2_and_a_message(arguments, message, capsys):
    assert main(["fit", *arguments]) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert not printed.out


def test_a_failed_check_gives_status_3_and_the_estimates(monkeypatch, capsys):
    post = po.fit("height ~ water", PLANTS, seed=1)
    doubtful = po.Posterior(
        replace(post.fit, solution=replace(post.solution, problems=("It mixes slowly.",)))
    )

    def fail(*_, **__):
        raise po.UnreliableError("no", doubtful)

    monkeypatch.setattr(fitting, "fitted", fail)
    assert main(["fit", PLANTS, "height ~ water", "--json"]) == 3
    found = strict_json(capsys.readouterr().out)
    assert (found["ok"], found["problems"]) == (False, ["It mixes slowly."])
    assert "water" in found["summary"]


def test_ctrl_c_ends_quietly(monkeypatch, capsys):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(fitting, "fitted", interrupt)
    assert main(["fit", PLANTS, "height ~ water"]) == 130
    assert not capsys.readouterr().err.strip()


def test_each_segment_is_its_own_fit_and_a_bad_one_stops_no_other(tmp_path, capsys):
    rows = [f"{site},{k + shift}" for site, shift in (("n", 0), ("s", 50)) for k in range(8)]
    path = write(tmp_path, "\n".join(["site,y", *rows, "w,-1", ",3"]))
    arguments = ["y ~ 1", "--family", "poisson", "--by", "site", "--seed", "1", "--json"]
    assert main(["fit", path, *arguments]) == 2
    printed = capsys.readouterr()
    segments = strict_json(printed.out)["segments"]
    alone = po.fit("y ~ 1", {"y": range(50, 58)}, family="poisson", seed=1)
    assert segments["s"]["summary"]["Intercept"]["mean"] == alone["Intercept"].mean
    assert segments["n"]["ok"]
    assert "row 16" in segments["w"]["error"]
    assert "missing in 1 of 18 rows" in printed.err


def test_labels_cannot_steer_the_terminal(tmp_path, capsys):
    rows = [f"{label},{k}" for label in ("\x1b[2Ja", "[bold]b\x1b[31m") for k in range(6)]
    path = write(tmp_path, "\n".join(["f,y", *rows]))
    for arguments in (["y ~ f", "--explain"], ["y ~ 1", "--by", "f"]):
        assert main(["fit", path, *arguments, "--seed", "1"]) == 0
        printed = capsys.readouterr().out
        assert "\x1b" not in printed
        assert "[bold]b" in printed


def test_an_ascii_locale_reads_and_shows_any_name(tmp_path):
    rows = [f"{label},{k}" for label in ("Bo", "Åre") for k in range(6)]
    path = write(tmp_path, "\n".join(["ort,höjd", *rows]))
    plain = os.environ | {"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    done = subprocess.run(
        [*COMMAND, "fit", path, "höjd ~ ort", "--seed", "1"], env=plain, capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"ort[T.\\xc5re]" in done.stdout


def test_a_closed_pipe_ends_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, "--version"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (1, b"")


def test_the_help_imports_nothing_heavy():
    script = (
        "import sys; from posteriori.cli import main; main(['--help'])\n"
        "assert not {'scipy', 'pandas', 'numba', 'llvmlite', 'rich.console'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_a_dot_leaves_out_the_column_of_the_segments(tmp_path, capsys):
    rows = [f"{site},{x},{x * x % 7}" for site in "ns" for x in range(8)]
    path = write(tmp_path, "\n".join(["site,x,y", *rows]))
    assert main(["fit", path, "y ~ .", "--by", "Site", "--json"]) == 0
    found = strict_json(capsys.readouterr().out)["segments"]["n"]["summary"]
    assert list(found) == ["Intercept", "x", "sigma"]


def test_segments_on_processes_are_those_of_one_process(tmp_path, capsys, monkeypatch):
    rows = [f"{s},{x % 2}.50,{x},{(x + s) ** 2 % 7}" for s in range(4) for x in range(9)]
    path = write(tmp_path, "\n".join(["s,dose,x,y", *rows, "3,1.50,NA,2", "4,1.50,1,1"]))
    monkeypatch.setattr("posteriori.methods.threads.available_threads", lambda: 2)
    printed = []
    for least in (1, 100):
        monkeypatch.setattr("posteriori.cli.segments.SEGMENTS_PER_PROCESS", least)
        assert main(["fit", path, "y ~ x + C(dose)", "--by", "s", "--seed", "1", "--json"]) == 2
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]
    found = strict_json(printed[0])["segments"]
    assert "dose[T.1.50]" in found["0"]["summary"] and "single level" in found["4"]["error"]
    assert "In 'x', a missing value is written 'NA'." in found["3"]["notes"]


@pytest.mark.parametrize(("rows", "cause"), [("", "no rows"), (",1\n,2", "missing in every row")])
def test_a_column_without_segments_names_the_cause(rows, cause, tmp_path, capsys):
    assert main(["fit", write(tmp_path, f"site,y\n{rows}"), "y ~ 1", "--by", "site"]) == 2
    assert cause in capsys.readouterr().err
