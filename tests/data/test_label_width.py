import pytest

from posteriori.data import read_table


def test_a_label_in_full_width_letters_is_pointed_out(tmp_path):
    path = tmp_path / "soil.csv"
    path.write_text("soil,y\n" + "clay,1\nsand,2\n" * 30 + "ｃｌａｙ,3\n", encoding="utf-8")
    with pytest.warns(UserWarning, match="ｃｌａｙ"):
        read_table(path).labels("soil")
