import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "digits.py"


def test_every_method_classifies_and_notices_unseen_digits():
    compare = runpy.run_path(str(EXAMPLE))["compare"]
    # Fewer draws and members than the example's only make these scores harder to reach.
    rows = {row["method"]: row for row in compare(seed=0, draws=8, members=2)}
    assert len(rows) == 9
    for row in rows.values():
        assert row["accuracy"] > 0.94
        assert row["unseen AUROC"] > 0.85
    assert rows["SWAG"]["log loss"] < rows["plug-in"]["log loss"]
