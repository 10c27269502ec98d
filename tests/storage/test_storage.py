import errno
import hashlib
import io
import json
import os
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal

from posteriori import storage
from posteriori.errors import DataError


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "fit.posteriori"
    storage.save(path, "demo", {"label": "Åre"}, {"x": np.arange(3.0)})
    return path


def write_by_the_docs(path, header, members=(), compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        archive.comment = bytes(64)
        archive.writestr("posteriori.json", header)
        for index, member in enumerate(members):
            archive.writestr(f"{index}.npy", member)
    body = buffer.getvalue()[:-64]
    path.write_bytes(body + hashlib.sha256(body).hexdigest().encode())


def header(**changes):
    return json.dumps({"format": 1, "kind": "demo", "arrays": ["x"], "metadata": {}} | changes)


def as_npy(array):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, version=(2, 0))
    return buffer.getvalue()


@given(
    arrays=st.dictionaries(
        st.text(),
        hnp.arrays(
            hnp.scalar_dtypes() | hnp.unicode_string_dtypes(),
            hnp.array_shapes(min_dims=0, min_side=0),
        ),
        max_size=3,
    ),
    metadata=st.dictionaries(st.text(), st.text() | st.floats(allow_nan=False) | st.integers()),
)
def test_everything_comes_back(tmp_path_factory, arrays, metadata):
    path = tmp_path_factory.getbasetemp() / "round-trip"
    storage.save(path, "demo", metadata, {name: array.T for name, array in arrays.items()})
    saved = storage.load(path)
    assert saved[:3] == ("demo", 3, metadata)
    assert list(saved.arrays) == list(arrays)
    for name, array in arrays.items():
        assert_array_equal(saved.arrays[name], array.T, strict=True)


def test_a_file_of_format_1_still_loads():
    saved = storage.load(Path(__file__).with_name("format-1.posteriori"), "demo")
    assert saved.metadata == {"labels": ["001", "1", "Åre"]}
    assert saved.arrays["1|g"].tolist() == [[0.5, -1.5], [2.0, 3.0]]


def test_the_documented_layout_works_both_ways(path):
    assert np.load(path)["0"].tolist() == [0, 1, 2]
    write_by_the_docs(path, header(), [as_npy(np.array([7]))])
    assert storage.load(path).arrays["x"].tolist() == [7]


@pytest.mark.parametrize("shape", [(300, 400), (1, 2**18 - 16), (2, 300_001), (900, 1000)])
def test_a_large_file_is_a_sound_archive_that_ends_in_its_crc(path, shape):
    x = np.random.default_rng(0).random(shape)
    arrays = {"odd": np.arange(3, dtype=np.int8), "x": x, "turned": x.T, "gaps": x[::2, ::3]}
    storage.save(path, "demo", {}, arrays)
    whole, saved = path.read_bytes(), storage.load(path)
    assert saved.version == 3 and whole.endswith(b"CRC-32 %08x" % zlib.crc32(whole[:-64]))
    assert zipfile.ZipFile(io.BytesIO(whole)).testzip() is None
    for k, (name, array) in enumerate(arrays.items()):
        assert_array_equal(saved.arrays[name], array, strict=True)
        assert not saved.arrays[name].flags.owndata  # it was aligned, and needed no copy
        assert_array_equal(np.load(io.BytesIO(whole))[str(k)], array)


@pytest.mark.parametrize("version", [1, 3])
def test_every_cut_and_every_changed_byte_is_refused(path, version):
    if version == 1:
        write_by_the_docs(path, header(), [as_npy(np.arange(3.0))])
    assert storage.load(path).version == version
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at])
        with pytest.raises(DataError, match=r"fit\.posteriori' is cut off"):
            storage.load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(DataError, match=r"altered|not a file that posteriori saved"):
            storage.load(path)


def test_other_files_are_named(path):
    with pytest.raises(DataError, match="holds a 'demo', but a 'posterior' is needed"):
        storage.load(path, "posterior")
    with pytest.raises(DataError, match=r"missing.*No such file"):
        storage.load(path.with_name("missing"))
    write_by_the_docs(path, json.dumps({"format": 4}))
    with pytest.raises(DataError, match=r"format 4.*Upgrade"):
        storage.load(path)
    path.write_text("x,y\n1,2\n")
    with pytest.raises(DataError, match="not a file that posteriori saved"):
        storage.load(path)


@pytest.mark.parametrize(
    "contents",
    [
        (header(), [as_npy(np.array([{}]))]),
        (header(), [as_npy(np.zeros(1)).replace(b"(1,), }" + b" " * 12, b"(1000000000000,), }")]),
        (header(), [as_npy(np.zeros(100_000))], zipfile.ZIP_DEFLATED),
        (header(), []),
        (header(format="one"), []),
        ("[" * 100_000, []),
    ],
    ids=["pickle", "false shape", "compressed", "no array", "bad version", "deep nesting"],
)
def test_wrong_contents_under_a_right_checksum_are_refused(path, contents):
    write_by_the_docs(path, *contents)
    with pytest.raises(DataError, match="not laid out"):
        storage.load(path)


def test_a_full_disk_leaves_the_earlier_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(DataError, match="No space left"):
        storage.save(path, "other", {}, {})
    assert storage.load(path).kind == "demo"
    assert list(path.parent.iterdir()) == [path]


def test_a_killed_save_leaves_the_earlier_file(path):
    script = (
        "import os, sys; from posteriori import storage\n"
        "storage._write_checksum = lambda *args, **kwargs: os._exit(9)\n"
        "storage.save(sys.argv[1], 'other', {}, {'x': [1]})"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 9
    assert storage.load(path).kind == "demo"


def test_replacing_keeps_permissions_and_links(path):
    path.chmod(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    storage.save(link, "other", {"n": np.int64(3)}, {})
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert storage.load(path).metadata == {"n": 3}


def test_what_cannot_be_saved_is_refused(path):
    with pytest.raises(TypeError, match="'x' holds Python objects"):
        storage.save(path, "demo", {}, {"x": np.array([{}])})
    with pytest.raises(TypeError, match="holds a set"):
        storage.save(path, "demo", {"x": {1}}, {})
    with pytest.raises(DataError, match="folder"):
        storage.save(path.parent, "demo", {}, {})
    with pytest.raises(DataError, match="No such file"):
        storage.save(path.parent / "missing" / "fit", "demo", {}, {})
