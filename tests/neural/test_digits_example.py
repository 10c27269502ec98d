import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "digits.py"


def test_every_method_classifies_and_notices_unseen_digits():
    rows = {row["method"]: row for row in runpy.run_path(str(EXAMPLE))["compare"](seed=0)}
    assert len(rows) == 9
    for row in rows.values():
        assert row["accuracy"] > 0.94
        assert row["unseen AUROC"] > 0.85
    assert rows["SWAG"]["log loss"] < rows["plug-in"]["log loss"]
