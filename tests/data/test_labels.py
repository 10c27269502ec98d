import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays, integer_dtypes, unsigned_integer_dtypes

from posteriori.data import encode
from posteriori.errors import DataError


@given(
    arrays(integer_dtypes() | unsigned_integer_dtypes(), st.integers(0, 99))
    | st.lists(st.integers(-5, 5)).map(np.array)
    | st.lists(st.text("ab01", max_size=2)).map(lambda items: np.array(items, object))
)
def test_levels_and_codes_equal_numpy(labels):
    levels, codes = encode(labels)
    expected, expected_codes = np.unique(labels, return_inverse=True)
    assert (levels.tolist(), codes.tolist()) == (expected.tolist(), expected_codes.tolist())


@pytest.mark.parametrize("labels", [[2.5, np.nan, 1], ["b", None, "a"], [10, None, 9]])
def test_a_missing_label_is_no_level(labels):
    levels, codes = encode(labels)
    assert (len(levels), codes.tolist()) == (2, [1, -1, 0])
    assert encode(labels, levels)[1].tolist() == [1, -1, 0]


@pytest.mark.parametrize(
    ("labels", "levels", "codes"),
    [
        (["b", "new", "a"], ["b", "a"], [0, -1, 1]),
        (["1", "1.0", "01", "2"], [3, 1], [1, 1, -1, -1]),
        ([1, 2], ["001", "01", "1", "02"], [2, -1]),
        ([1.0, 0.5], ["0.5", "1"], [1, 0]),
        ([1.1], ["1.1", "1.10"], [-1]),
        (["1.1"], ["1.10"], [-1]),
        ([1, "1"], ["1", 1], [1, 0]),
        (["TRUE"], [False, True], [1]),
        ([str(2**53 + 1)], [2**53, 2**53 + 1], [1]),
        (np.array(["2024-01-02"], "M8[ns]"), ["2024-01-01", "2024-01-02"], [1]),
        (["a"], [], [-1]),
        (["1", "2.0", "0.5"], ["0.5", "1.0", "2"], [1, 2, 0]),
        (["a:1", "1.0:b", "v1"], ["1:b", "a:1.0", "v1.0"], [1, 0, -1]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*only zeros differ")
def test_given_levels_match_exactly_first_and_then_by_value(labels, levels, codes):
    found_levels, found = encode(labels, levels)
    assert (found_levels.tolist(), found.tolist()) == (levels, codes)


@pytest.mark.parametrize(
    ("label", "level"), [(7, "007"), ("070", 70), ("0.50", "0.5"), ("a:7", "a:07"), (0, "00")]
)
def test_a_label_that_lost_or_gained_zeros_is_new_with_a_warning(label, level):
    with pytest.warns(UserWarning, match=f"{label!r} is not taken for the label {level!r}"):
        assert encode([label], [level])[1] == -1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("labels", [[70], ["7.07"], ["a07"], ["7", "007"]])
def test_other_new_labels_give_no_warning(labels):
    assert encode(labels, ["007", "7.7", "a7"])[1][0] == -1


def test_codes_keep_the_shape_of_the_labels():
    assert encode([["b", "a"], ["a", "a"]])[1].tolist() == [[1, 0], [0, 0]]


def test_a_repeated_level_is_refused():
    with pytest.raises(DataError, match="'a' is given twice"):
        encode(["a"], ["a", "b", "a"])


@pytest.mark.parametrize("fitted", ["h", "us", "ns"])
@pytest.mark.parametrize("new", ["s", "ns"])
def test_a_duration_finds_its_level_in_any_unit(fitted, new):
    hours = np.array([1, 2, 3], "m8[h]")
    levels = hours[:2].astype(f"m8[{fitted}]")
    for known in (levels, levels.tolist()):
        assert encode(hours[::-1].astype(f"m8[{new}]"), known)[1].tolist() == [-1, 1, 0]
