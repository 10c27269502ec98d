import json
import math

import pytest

from posteriori.cli import main


@pytest.fixture
def run(tmp_path, capsys):
    def run(text, *options):
        path = tmp_path / "scores.csv"
        path.write_text(text)
        status = main(["calibrate", str(path), *map(str, options)])
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in options and not status else out + err

    return run


def ten_rows(header, scores, first, second):
    """Eight rows of the first class and two of the second, all scored at log odds 4 to 0."""
    return "\n".join([header, *[f"{scores},{first}"] * 8, *[f"{scores},{second}"] * 2])


P = 1 / (1 + math.exp(-4))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (ten_rows("cat,car,label", "4,0", "cat", "car"), ["--logits"]),
        (ten_rows("p_dog,p_cat,Label", f"{1 - P},{P}", "cat", "dog"), []),
        (ten_rows("id,z1,z0,y", "7,4,0", 1, 0), ["--logits", "--label", "y", "--scores", "z*"]),
        (ten_rows("V1,V2,label", "4,0", 1, 2), ["--logits"]),
        (ten_rows("b,a,label", "0,4", 0, 1), ["--logits", "--scores", "a", "--scores", "b"]),
        (ten_rows("risk,label", P, "spam", "ham"), ["--positive", "spam"]),
        (ten_rows("risk,label", P, "TRUE", "FALSE"), []),
        (ten_rows("risk,label", -4, 0, 1) + "\n,1\n3,", ["--logits"]),
    ],
)
def test_every_layout_gives_the_figures_known_by_hand(run, text, options):
    status, result = run(text, *options, "--json")
    assert (status, result["rows"]) == (0, 10)
    assert result["temperature"] == pytest.approx(4 / math.log(4))
    assert result["as_given"]["ece"] == pytest.approx(P - 0.8)
    assert result["as_given"]["log_loss"] == pytest.approx(0.8 - math.log(P))
    assert result["scaled"]["ece"] == pytest.approx(0, abs=1e-8)


def test_text_and_plot(run, tmp_path):
    text = ten_rows("a,b,$x$", "4,0", "a", "b") + "\n1,,a"
    status, shown = run(text, "--logits", "--label", "$x$", "--plot", tmp_path / "plot.png")
    assert status == 0
    assert "temperature 2.885" in shown
    assert "Left out 1 of 11 rows" in shown
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_an_impossible_label_leaves_the_other_figures(run):
    _, result = run("p,label\n1,0\n1,1\n0.92,1\n0.65,1", "--bins", 10, "--json")
    assert result["as_given"]["ece"] == pytest.approx(0.3175)
    assert result["as_given"]["log_loss"] is result["temperature"] is None
    assert "No temperature" in result["notes"][-1]


def test_regression(run):
    text = "y,m,s\n0,0,1\n1,0,1\n-3.6,0,2\n3,0,1\n,0,0"
    options = ["--label", "y", "--mean", "m", "--sd", "s"]
    inside = {row["level"]: row["observed"] for row in run(text, *options, "--json")[1]["coverage"]}
    assert [inside[level] for level in (0.5, 0.9, 0.95)] == [0.25, 0.5, 0.75]
    assert "75.0%" in run(text, *options)[1]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,a,b,label\n1,4,0,a\n2,4,0,b", ["--logits"], "names the column 'id'"),
        ("id,z0,z1,label\n1,4,0,0\n2,4,0,1", ["--logits"], "do not name the score columns"),
        ("a,b,label\n,,a\n4,0,b\n1,0,a", [], "'a' is 4 in row 1 (counting from 0)"),
        ("a,b,label\n,,a\n0.1,0.1,b\n1,0,a", [], "0.2 in row 1"),
        ("p,label\n0.1,1\n0.9,2", [], "--positive"),
        ("p,label\n0.1,ham\n0.9,spam", ["--positive", "spma"], "Did you mean 'spam'"),
        ("p,labels\n0.1,1", [], "Did you mean 'labels'"),
        ("p,label\n0.1,1", ["--scores", "q*"], "No column of scores matches"),
        ("p,label\n,1\n0.5,", [], "No row has"),
        ("p,label\n0.1,1", ["--mean", "p"], "both --mean and --sd"),
        ("p,s,label\n0.1,0,1", ["--mean", "p", "--sd", "s"], "'s' is 0 in row 0"),
        ("p,label\n0.1,1", ["--plot", "x.doc"], ".png"),
        ("p,label\n0.1,1\n0.9,1\n0.8,1", ["--plot", "no/such/folder.png"], "Cannot save the plot"),
    ],
)
def test_mistakes_are_named(run, text, options, message):
    status, shown = run(text, *options)
    assert status == 2
    assert message in shown
