"""The one file format: a kind, JSON metadata and named arrays in a checksummed ZIP archive."""

import hashlib
import io
import json
import os
import shutil
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from posteriori.errors import DataError, ForeignFile

FORMAT_VERSION = 3

_HEADER_NAME = "posteriori.json"
# The archive's comment, which ends the file, is the checksum of all earlier bytes.
_CHECKSUM_BYTES = 64
_CRC_PREFIX = b"CRC-32 ".rjust(_CHECKSUM_BYTES - 8)
# Small enough that a chunk is still in the processor's cache when it is summed.
_CHUNK_BYTES = 1 << 18
# A ZIP member begins with 30 bytes, of which the last four give the lengths of what comes before
# its contents: its name, and its extra fields.
_MEMBER_HEADER_BYTES = 30
_ZIP64_FIELD_BYTES = 20
# An extra field pads each array to this boundary, so that it can be used where it was read.
_ALIGNMENT_BYTES = 64
_PADDING_FIELD_ID = 0xD935
# What json, zipfile and NumPy raise on contents that are laid out wrongly
_MALFORMED = (
    EOFError,
    KeyError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
    zipfile.BadZipFile,
)


class Saved(NamedTuple):
    """What a file holds. `version` is the format that it was written in."""

    kind: str
    version: int
    metadata: dict[str, Any]
    arrays: dict[str, np.ndarray]


def save(
    path: str | os.PathLike[str],
    kind: str,
    metadata: Mapping[str, object],
    arrays: Mapping[str, ArrayLike],
) -> None:
    """Write a file. If this fails or is killed, an earlier file at `path` stays whole."""
    values = {name: np.asarray(value) for name, value in arrays.items()}
    for name, value in values.items():
        if value.dtype.hasobject:
            raise TypeError(f"Array {name!r} holds Python objects; save numbers or text instead.")
    header = {"format": FORMAT_VERSION, "kind": kind, "arrays": [*values], "metadata": {**metadata}}
    text = json.dumps(header, default=_numpy_as_json)
    with replacing(path) as file:
        _write_archive(file, text, list(values.values()))
        _write_checksum(file)


def load(path: str | os.PathLike[str], kind: str | None = None) -> Saved:
    """Read a file, running no code from it. With `kind`, refuse a file of another kind."""
    try:
        with Path(path).expanduser().open("rb") as file:
            content = _verified_content(file, path)
            with zipfile.ZipFile(file) as archive:
                saved = _read_archive(archive, content, path)
    except DataError:
        raise
    except OSError as error:
        raise DataError(f"Cannot read '{path}': {error.strerror}.") from error
    except _MALFORMED as error:
        raise DataError(f"'{path}' is not laid out as a posteriori file: {error}.") from error
    if kind is not None and saved.kind != kind:
        raise DataError(f"'{path}' holds a {saved.kind!r}, but a {kind!r} is needed here.")
    return saved


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of any at `path` only once it is whole."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise DataError(f"Cannot save to '{path}': it is a folder or a device. Name a file.")
    draft = target.with_name(f".posteriori-{os.urandom(8).hex()}.part")
    try:
        with draft.open("x+b") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        # Windows replaces no file that a program has open, and says only that access is denied.
        may_be_open = isinstance(error, PermissionError) and draft.exists()
        advice = " If a program has it open, close it there or save under another name."
        raise DataError(
            f"Cannot save to '{path}': {error.strerror}. An earlier file there is unchanged."
            + (advice if may_be_open else "")
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _numpy_as_json(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"Metadata must be JSON values, but holds a {type(value).__name__}.")


def _write_archive(file: IO[bytes], header: str, arrays: Sequence[np.ndarray]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = bytes(_CHECKSUM_BYTES)
        # A ZipInfo has a fixed date, so equal contents give equal bytes.
        archive.writestr(zipfile.ZipInfo(_HEADER_NAME), header)
        for position, array in enumerate(arrays):
            entry = _aligned_entry(f"{position}.npy", file.tell())
            with archive.open(entry, "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(2, 0), allow_pickle=False)


def _aligned_entry(name: str, offset: int) -> zipfile.ZipInfo:
    """The entry of a member that begins at `offset`, padded so that its contents are aligned."""
    field = struct.Struct("<HH")  # an extra field's id and length
    unpadded = offset + _MEMBER_HEADER_BYTES + len(name) + _ZIP64_FIELD_BYTES + field.size
    padding = -unpadded % _ALIGNMENT_BYTES
    entry = zipfile.ZipInfo(name)
    entry.extra = field.pack(_PADDING_FIELD_ID, padding) + bytes(padding)
    return entry


def _write_checksum(file: IO[bytes]) -> None:
    """ZIP's own sums leave out the names, sizes and directory, so the whole file gets one."""
    summed_bytes = file.seek(-_CHECKSUM_BYTES, os.SEEK_END)
    file.seek(0)
    crc = 0
    for start in range(0, summed_bytes, _CHUNK_BYTES):
        crc = zlib.crc32(file.read(min(_CHUNK_BYTES, summed_bytes - start)), crc)
    file.seek(summed_bytes)
    file.write(_crc_comment(crc))


def _crc_comment(crc: int) -> bytes:
    return _CRC_PREFIX + b"%08x" % crc


def _verified_content(file: io.BufferedReader, path: object) -> memoryview:
    """All bytes of the file, if it is one of ours and its checksum matches."""
    start = file.read(_MEMBER_HEADER_BYTES + len(_HEADER_NAME))
    # A file that is cut off within these bytes still counts as ours.
    is_zip = b"PK".startswith(start[:2])
    begins_with_header = _HEADER_NAME.encode().startswith(start[_MEMBER_HEADER_BYTES:])
    if not (is_zip and begins_with_header):
        raise ForeignFile(f"'{path}' is not a file that posteriori saved.")
    file.seek(0)
    content = np.empty(os.fstat(file.fileno()).st_size, np.uint8).data
    if file.readinto(content) < len(content) or not _has_right_checksum(content):
        raise DataError(
            f"'{path}' is cut off or altered: its checksum does not match. "
            "Copy it again from the original, or save it anew."
        )
    return content


def _has_right_checksum(content: memoryview) -> bool:
    body, stated = content[:-_CHECKSUM_BYTES], bytes(content[-_CHECKSUM_BYTES:])
    if stated.startswith(_CRC_PREFIX):
        return stated == _crc_comment(zlib.crc32(body))
    return stated == hashlib.sha256(body).hexdigest().encode()  # as format 1 has it


def _read_archive(archive: zipfile.ZipFile, content: memoryview, path: object) -> Saved:
    # Members are never compressed, so reading takes no more memory than the file's size.
    if sum(entry.file_size for entry in archive.infolist()) > len(content):
        raise ValueError("its members are larger than the file")
    header = json.loads(bytes(_member(archive.getinfo(_HEADER_NAME), content)))
    if header["format"] > FORMAT_VERSION:
        raise DataError(
            f"'{path}' has format {header['format']}, and this posteriori reads up to format "
            f"{FORMAT_VERSION}. Upgrade posteriori to open it."
        )
    arrays = {
        name: _as_array(_member(archive.getinfo(f"{position}.npy"), content))
        for position, name in enumerate(header["arrays"])
    }
    return Saved(header["kind"], header["format"], dict(header["metadata"]), arrays)


def _member(entry: zipfile.ZipInfo, content: memoryview) -> memoryview:
    """A member's bytes, without a copy, so that what is used is what was verified."""
    header_end = entry.header_offset + _MEMBER_HEADER_BYTES
    name_bytes, extra_bytes = struct.unpack("<HH", content[header_end - 4 : header_end])
    start = header_end + name_bytes + extra_bytes
    return content[start : start + entry.file_size]


def _as_array(member: memoryview) -> np.ndarray:
    """The array of an .npy member, in place. NumPy refuses a shape that the bytes do not fill."""
    after_magic = member[npy.MAGIC_LEN :]
    header_bytes = 4 + int.from_bytes(after_magic[:4], "little")
    shape, is_fortran, dtype = npy.read_array_header_2_0(io.BytesIO(after_magic[:header_bytes]))
    if dtype.hasobject or min(shape, default=0) < 0:
        raise ValueError("an array holds Python objects, or has no possible shape")
    array = np.ndarray(shape, dtype, after_magic[header_bytes:], order="F" if is_fortran else "C")
    return array if array.flags.aligned else array.copy("K")
