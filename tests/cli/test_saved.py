"""From a file to a saved fit, and on to updates, predictions, answers and comparisons."""

import csv
import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.cli import main, predict, saved
from posteriori.inference.problems import Kind, failed
from tests.monte_carlo import z_limit

PLANTS = Path(__file__).parents[2] / "examples" / "data" / "plants.csv"
FORMULA = "height ~ water + soil + (1 | bench)"
LABELS = ["=1+1", "+1", "-a", "@x", "[red]", "<script>", "$x$", "\x1b[31m", "../up", "a", "A"]


@pytest.fixture
def run(capsys):
    def run(line, status=0):
        assert main(shlex.split(line)) == status
        out, error = capsys.readouterr()
        return error if status == 2 else json.loads(out) if "--json" in line else out

    return run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    shutil.copy(PLANTS, tmp_path)
    header, *lines = PLANTS.read_text().splitlines()
    Path("may.csv").write_text("\n".join([header, *lines[:120]]))
    Path("june.csv").write_text("\n".join([header, *lines[120:]]))
    run(f"fit plants.csv '{FORMULA}' --seed 1 --draws 400 --save plants.fit")


def read(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


EXAMPLES = [saved.UPDATE_EXAMPLES, saved.SHOW_EXAMPLES, saved.COMPARE_EXAMPLES, predict.EXAMPLES]


@pytest.mark.parametrize("line", [line for each in EXAMPLES for line in each.splitlines()[2:]])
def test_the_examples_in_the_help_run(line, run):
    run(f"fit may.csv '{FORMULA}' --seed 1 --draws 400 --save plants.fit")
    run("fit may.csv 'height ~ water' --seed 1 --save simpler.fit")
    assert run(line.removeprefix("  posteriori "))


@pytest.mark.parametrize(
    "model",
    [
        f"'{FORMULA}' --prior 'Intercept=Normal(20, 20)' --prior 'sigma=HalfNormal(9)'"
        " --prior 'sd=HalfNormal(9)'",
        "'aphids ~ water + soil' --family poisson --prior 'Intercept=Normal(0, 3)'",
    ],
)
def test_half_and_an_update_equal_the_whole(model, run):
    model += " --prior 'coefficients=Normal(0, 9)' --seed 2"
    run(f"fit may.csv {model} --save half.fit")
    Path("may.csv").unlink()
    updated = run("update half.fit june.csv --save half.fit --json")
    whole = run(f"fit plants.csv {model.replace('seed 2', 'seed 3')} --json")
    assert updated["rows"] == 240 and updated == run("show half.fit --json")
    assert list(updated["summary"]) == list(whole["summary"])
    for ours, theirs in zip(updated["summary"].values(), whole["summary"].values(), strict=True):
        error = np.hypot(ours["mcse_mean"], theirs["mcse_mean"])
        assert error < 0.08 * theirs["sd"]
        assert abs(ours["mean"] - theirs["mean"]) < z_limit(len(whole["summary"])) * error
        assert_allclose(ours["sd"], theirs["sd"], rtol=0.15)


def test_an_update_changes_the_file_only_if_asked_and_sound(run, monkeypatch):
    run(f"fit may.csv '{FORMULA}' --seed 1 --draws 400 --save plants.fit")
    before = Path("plants.fit").read_bytes()
    assert "240 rows" in run("update plants.fit june.csv")

    def failing(post, more):
        return po.Posterior(
            replace(
                post.fit,
                solution=replace(
                    post.solution, problems=failed(Kind.NOT_CONVERGED, "It is stuck.").problems
                ),
            )
        )

    monkeypatch.setattr(po.Posterior, "update", failing)
    assert "It is stuck." in run("update plants.fit june.csv --save plants.fit", 3)
    assert Path("plants.fit").read_bytes() == before


def test_predictions_are_those_of_the_library(run, monkeypatch):
    post = po.load("plants.fit")
    expected = post.predict("june.csv", noise=False)
    monkeypatch.setattr(predict, "_DRAWS_AT_ONCE", 1600 * 50)
    found = run("predict plants.fit june.csv --expected --level 0.8 --json --export out.csv")
    assert [each["row"] for each in found["predictions"]] == list(range(120))
    assert_allclose([each["upper"] for each in found["predictions"]], expected.quantile(0.9))
    assert_allclose([float(each["mean"]) for each in read("out.csv")], expected.mean)
    assert [x["bench"] for x in read("out.csv")] == [x["bench"] for x in read("june.csv")]
    noisy = run("predict plants.fit june.csv --json")["predictions"][0]["sd"]
    assert_allclose(noisy, np.hypot(expected.sd[0], post["sigma"].mean), rtol=0.08)


def test_a_forecast_without_times_runs_on_through_a_long_table(run, monkeypatch):
    walk = np.random.default_rng(1).normal(size=40).cumsum()
    post = po.fit("height ~ 1 + ar()", {"height": walk}, draws=400, seed=1)
    post.save("walk.fit")
    monkeypatch.setattr(predict, "_DRAWS_AT_ONCE", 1600 * 50)
    found = run("predict walk.fit june.csv --expected --json")["predictions"]
    assert_allclose([row["mean"] for row in found], post.predict("june.csv", noise=False).mean)


def test_categories_are_predicted_by_name(run):
    run("fit plants.csv 'soil ~ 1' --family categorical --seed 1 --save soil.fit")
    found = run("predict soil.fit june.csv --expected --json")["predictions"]
    assert [each["category"] for each in found[:4]] == ["clay", "loam", "sand", "clay"]
    assert_allclose(sum(each["mean"] for each in found), 120)


def test_a_question_gets_a_plain_answer(run):
    share = np.mean(po.load("plants.fit")["water"].draws > 1.85)
    assert f"that water > 1.85 is {share:.0%}." in run("show plants.fit --prob 'water > 1.85'")
    found = run("show plants.fit --prob 'water > 1.85' --prob 'sigma < 0' --json")
    assert found["probabilities"] == {"water > 1.85": share, "sigma < 0": 0}


def test_a_mistyped_question_loses_no_fit(run):
    assert "'water'" in run("fit plants.csv 'height ~ water' --prob 'watr > 0' --save new.fit", 2)
    assert po.load("new.fit").rows == 240


def test_compare_ranks_by_leave_one_out(run):
    run("fit plants.csv 'height ~ water' --seed 1 --save simpler.fit")
    best, other = run("compare simpler.fit plants.fit --json")["models"]
    assert (best["file"], other["formula"]) == ("plants.fit", "height ~ water")
    expected = po.compare(po.load("plants.fit"), po.load("simpler.fit")).columns["difference"][1]
    assert_allclose(other["difference"], expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("show nothing.fit", "Cannot read 'nothing.fit'"),
        ("update june.csv plants.fit", "fit --save` wrote"),
        ("update plants.fit june.csv --save june.csv", "would replace 'june.csv'"),
        ("update plants.fit june.csv --report plants.fit", "would replace"),
        ("update bare.fit june.csv", "needs the fitted rows"),
        ("compare plants.fit bare.fit", "'bare.fit' needs the fitted rows"),
        ("compare plants.fit", "two or more"),
        ("predict plants.fit other.csv", "no column"),
        ("predict plants.fit june.csv --level 95", "such as 0.95"),
        ("predict plants.fit june.csv --var sigma", "is a parameter"),
        ("predict plants.fit june.csv --export ./june.csv", "would replace"),
        ("show plants.fit --prob '1|bench > 0'", "12 answers"),
        ("fit plants.csv 'height ~ water' --save plants.csv", "would replace"),
        ("fit plants.csv 'height ~ water' --save a --report a", "written by --save"),
        ("fit plants.csv 'height ~ water' --report no/a.html", "folder that exists"),
        ("fit plants.csv 'height ~ water' --no-rows", "needs --save"),
        ("fit plants.csv 'height ~ water' --by soil --save a.fit", "Put {} where"),
    ],
)
def test_a_mistake_is_explained_and_harms_no_file(line, message, run):
    Path("other.csv").write_text("a,b\n1,2\n")
    run("fit plants.csv 'height ~ water' --seed 1 --save bare.fit --no-rows")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run(line, 2)
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


def test_labels_stay_text_in_the_terminal_in_tables_and_in_file_names(run):
    rng = np.random.default_rng(0)
    with open("odd.csv", "w", newline="") as file:
        rows = [[label, *rng.normal(size=2)] for label in LABELS * 8]
        csv.writer(file).writerows([["=g", "@x", "y"], *rows])
    shown = run("fit odd.csv 'y ~ `@x` + (1 | `=g`)' --seed 1 --save odd.fit --export fit.csv")
    shown += run("predict odd.fit odd.csv") + run("predict odd.fit odd.csv --export rows.csv")
    shown += run("fit odd.csv 'y ~ 1' --by =g --seed 1 --export by.csv --save 'by-{}.fit'")
    assert "\x1b" not in shown and all(f"[{each}]" in shown for each in LABELS[:7])
    assert [each["'=g"] for each in read("rows.csv")][:11] == [
        *(f"'{each}" for each in LABELS[:4]),
        *LABELS[4:],
    ]
    for path in ("fit.csv", "rows.csv", "by.csv"):
        with open(path, encoding="utf-8-sig", newline="") as file:
            cells = [x for row in csv.reader(file, quoting=csv.QUOTE_NONNUMERIC) for x in row]
        assert not any(each.startswith(tuple("=+-@")) for each in cells if isinstance(each, str))
    assert len({path.name.casefold() for path in Path().glob("by-*.fit")}) == len(LABELS)


def test_rows_that_a_fit_already_has_are_not_added_again(run):
    header, *lines = PLANTS.read_text().splitlines()
    Path("today.csv").write_text("\n".join([header, lines[120]]))
    run(f"fit may.csv '{FORMULA}' --seed 1 --save daily.fit")
    assert "first 120 rows of 'plants.csv'" in run("update daily.fit plants.csv", 2)
    assert run("update daily.fit today.csv --save daily.fit --json")["rows"] == 121
    assert "first row of 'today.csv'" in run("update daily.fit today.csv --save daily.fit", 2)
    assert po.load("daily.fit").rows == 121
    assert run("update daily.fit today.csv --again --json")["rows"] == 122


def test_rows_that_are_often_alike_may_repeat(run):
    Path("tosses.csv").write_text("heads\n" + "1\n" * 50 + "0\n" * 50)
    run("fit tosses.csv 'heads ~ 1' --family bernoulli --seed 1 --save coin.fit")
    assert run("update coin.fit tosses.csv --json")["rows"] == 200


def test_a_row_that_lacks_a_predictor_keeps_an_empty_line(run):
    Path("gaps.csv").write_text("bench,soil,water,height\nB01,loam,5,\nB01,loam,,30\nB02,sand,2,\n")
    found = run("predict plants.fit gaps.csv --expected --json --export out.csv")["predictions"]
    new = {"bench": ["B01", "B02"], "soil": ["loam", "sand"], "water": [5, 2]}
    expected = po.load("plants.fit").predict(new, noise=False).mean
    assert_allclose([found[0]["mean"], found[2]["mean"]], expected)
    assert found[1]["mean"] is None
    with open("out.csv", encoding="utf-8-sig") as file:
        assert [bool(row["mean"]) for row in csv.DictReader(file)] == [True, False, True]
    assert "nan" not in run("predict plants.fit gaps.csv")


def test_an_update_takes_groups_of_numbers_and_words(run):
    Path("a.csv").write_text("g,y\n" + "".join(f"{k % 4},{k % 7}\n" for k in range(99)) + "other,2")
    Path("b.csv").write_text("g,y\n1,2.5\nother,3\n")
    run("fit a.csv 'y ~ (1|g)' --seed 1 --save g.fit")
    assert run("update g.fit b.csv --json")["rows"] == 102


def test_each_command_reads_a_named_sheet(run):
    import pandas as pd

    plants = pd.read_csv(PLANTS)
    with pd.ExcelWriter("book.xlsx") as book:
        for name, rows in {"April": plants[:5], "May": plants[5:85], "June": plants[85:]}.items():
            rows.to_excel(book, sheet_name=name, index=False)
    assert run("fit book.xlsx 'height ~ water' --sheet May --save may.fit --json")["rows"] == 80
    assert run("update may.fit book.xlsx --sheet June --json")["rows"] == 235
    assert run("predict may.fit book.xlsx --sheet June --json")["rows"] == 155
    assert "Did you mean 'June'" in run("predict may.fit book.xlsx --sheet Jun", 2)
    assert "no workbook" in run("predict may.fit june.csv --sheet June", 2)


def test_a_row_without_its_trials_keeps_its_line(tmp_path, capsys):
    data = {"k": [1, 3, 2, 5], "n": [4, 5, 6, 7], "x": [1, 2, 3, 4]}
    po.fit("cbind(k, n - k) ~ x", data, family="binomial", seed=1).save(tmp_path / "a.fit")
    (tmp_path / "new.csv").write_text("n,x\n,1\n9,2\n")
    assert main(["predict", str(tmp_path / "a.fit"), str(tmp_path / "new.csv"), "--json"]) == 0
    first, second = json.loads(capsys.readouterr().out)["predictions"]
    assert first["mean"] is None and 0 < second["mean"] < 9


def test_a_missing_mean_is_explained_wherever_it_is_blank(run):
    why = "tails too heavy for a mean"
    counts = [f"{g},{rate}," for g, rate in enumerate([1, 2, 5, 12, 40]) for _ in range(5)]
    Path("counts.csv").write_text("\n".join(["g,k,other", *counts]))
    Path("new.csv").write_text("g,other\n,1\n0,1\n9,1\n")
    run("fit counts.csv 'k ~ (1 | g)' --family poisson --seed 1 --save counts.fit")
    _, header, _, known, new, *_ = run("predict counts.fit new.csv --export k.csv").splitlines()
    assert header.split()[2:4] == ["median", "mean"] and why in new and why not in known
    assert [row["note"] for row in read("k.csv")] == ["", "", why]
    last = run("predict counts.fit new.csv --expected --json")["predictions"][-1]
    assert last["mean"] is None and last["note"] == why

    def no_data(m):
        m.a, m.b = po.Normal(0, 1), po.InverseGamma(1, scale=1)

    po.fit(no_data, {}, seed=1).save("prior.fit")
    summary = run("show prior.fit --json --export summary.csv")["summary"]
    assert summary["b"]["mean"] is None and summary["b"]["note"] == why
    assert [row["note"] for row in read("summary.csv")] == ["", why]


@pytest.mark.parametrize("option", ["", "--no-rows"])
def test_saving_says_whether_the_file_holds_rows(option, capsys):
    assert main(shlex.split(f"fit plants.csv 'height ~ water' --save a.fit {option}")) == 0
    assert ("'a.fit' holds rows of the data" in capsys.readouterr().err) == (not option)


def test_means_and_effects_are_those_of_python(run):
    line = f"fit plants.csv '{FORMULA}' --sampling-weights water --seed 1 --save survey.fit"
    text = run(f"{line} --means soil --effect water")
    post = po.fit(FORMULA, "plants.csv", sampling_weights="water", seed=1)
    assert repr(post.means("soil")) in text and repr(post.effect("water")) in text
    found = run("show survey.fit --json --effect 'water = 2, 8 | soil' --means '| soil'")
    (effect,), (means,) = found["effects"].values(), found["means"].values()
    assert effect["scale"] == "difference in the mean height" and "population" in effect["about"]
    expected = post.effect("water", [2, 8], by="soil").mean
    assert_allclose([row["mean"] for row in effect["summary"].values()], expected)
    assert_allclose([row["mean"] for row in means["summary"].values()], post.means(by="soil").mean)
    assert "no predictor 'oil'" in run("show survey.fit --means oil", status=2)
    assert "holds no text" in run("show survey.fit --means water=dry", status=2)


def test_means_and_effects_are_exported(run):
    run("show plants.fit --means soil --effect water --export all.csv")
    post, rows = po.load("plants.fit"), read("all.csv")
    expected = [*post.means("soil").mean, post.effect("water").mean]
    assert_allclose([float(row["mean"]) for row in rows[-4:]], expected)
    assert "with soil set" in rows[-2]["meaning"] and not rows[0]["meaning"]
    run("fit plants.csv 'height ~ water' --by soil --effect water --export each.csv")
    slopes = [row for row in read("each.csv") if row["parameter"] == "water: slope"]
    assert [row["soil"] for row in slopes] == ["clay", "loam", "sand"]
