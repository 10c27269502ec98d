"""An error carries its rows as data."""

import pickle

from posteriori.errors import DataError, RowNumber, RowTotal


def test_only_rows_are_renumbered_and_not_text_that_looks_like_them():
    label = "'row 7 (counting from 0)'"
    error = DataError(label, " in row ", RowNumber(7), " of ", RowTotal(9), has_tally=True)
    changed = pickle.loads(pickle.dumps(error)).with_rows_shifted(100).with_total(500)
    assert changed.args == (f"{label} in row 107 of 500",)
    assert (type(changed), changed.row, changed.has_tally) == (DataError, 107, True)
