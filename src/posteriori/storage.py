"""The one file format: a kind, JSON metadata and named arrays in a checksummed ZIP archive."""

import hashlib
import io
import json
import os
import shutil
import struct
import threading
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike
from zlib_ng.zlib_ng import crc32, crc32_combine

from posteriori.errors import DataError

FORMAT_VERSION = 2

_HEADER = "posteriori.json"
_NAME_OFFSET = 30  # where a ZIP archive keeps the name of its first member
_CHECKSUM_BYTES, _CRC = 64, b"CRC-32 ".rjust(56)
# SHA-256 is most of the work on a large file. Small ones keep it, so that every release opens them.
_MOST_IN_FORMAT_1 = _CHUNK_BYTES = 1 << 18
_WORTH_A_THREAD = 1 << 20  # bytes to free
_MALFORMED = (EOFError, KeyError, OverflowError, RuntimeError, TypeError, ValueError)
_ALIGNMENT, _PADDING_FIELD = 64, 0xD935


class Saved(NamedTuple):
    """What a file holds."""

    kind: str
    version: int
    metadata: dict[str, Any]
    arrays: dict[str, np.ndarray]


def save(
    path: str | os.PathLike[str],
    kind: str,
    metadata: Mapping[str, Any],
    arrays: Mapping[str, ArrayLike],
) -> None:
    """Write a file. If this fails or is killed, an earlier file at `path` stays whole."""
    values = {name: np.asarray(value) for name, value in arrays.items()}
    for name, value in values.items():
        if value.dtype.hasobject:
            raise TypeError(f"Array {name!r} holds Python objects; save numbers or text instead.")
    version = 1 if sum(x.nbytes for x in values.values()) <= _MOST_IN_FORMAT_1 else FORMAT_VERSION
    header = json.dumps(
        {"format": version, "kind": kind, "arrays": [*values], "metadata": dict(metadata)},
        default=_plain,
    )
    with replacing(path) as file:
        # Each seek in a real file is a write, and a small one is mostly seeks.
        sink = io.BytesIO() if version == 1 else file
        _write(sink, header, list(values.values()), version)
        if isinstance(sink, io.BytesIO):
            file.write(sink.getbuffer())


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
        with _freed_later(target):
            draft.replace(target)
    except OSError as error:
        raise DataError(
            f"Cannot save to '{path}': {error.strerror}. An earlier file there is unchanged."
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def _freed_later(path: Path) -> Iterator[None]:
    """Freeing a replaced file's blocks takes a fifth of a save, and falls to its last holder."""
    held = None
    with suppress(OSError, AttributeError):  # only Linux can hold a file without opening it
        if path.stat().st_size > _WORTH_A_THREAD:
            held = os.open(path, os.O_PATH)
    try:
        yield
    finally:
        if held is not None:
            try:
                threading.Thread(target=os.close, args=(held,), name="posteriori").start()
            except RuntimeError:  # as in a handler that runs at exit
                os.close(held)


def load(path: str | os.PathLike[str], kind: str | None = None) -> Saved:
    """Read a file, running no code from it. With `kind`, refuse a file of another kind."""
    try:
        with Path(path).expanduser().open("rb") as file:
            content = _verified(file, path)
            with zipfile.ZipFile(file) as archive:
                return _read(archive, content, path, kind)
    except DataError:
        raise
    except OSError as error:
        raise DataError(f"Cannot read '{path}': {error.strerror}.") from error
    except (*_MALFORMED, zipfile.BadZipFile, struct.error) as error:
        raise DataError(f"'{path}' is not laid out as a posteriori file: {error}.") from error


def _plain(value: object) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"Metadata must be JSON values, but holds a {type(value).__name__}.")


def _write(file: IO[bytes], header: str, arrays: list[np.ndarray], version: int) -> None:
    """`zipfile` would copy each array and sum it slowly, so it writes only the directory."""
    members = {_HEADER: (len(text := header.encode()), iter([text]))}
    for k, array in enumerate(arrays):
        start = _npy_header(array.shape, np.isfortran(array), array.dtype)
        members[f"{k}.npy"] = len(start) + array.nbytes, _as_npy(start, array)
    crc, entries, end = 0, [], 0
    for name, (size, parts) in members.items():
        entry = zipfile.ZipInfo(name)  # its date is fixed, so equal contents give equal bytes
        entry.header_offset, entry.external_attr, entry.CRC = end, 0o600 << 16, 0
        entry.compress_size = entry.file_size = size
        padding = -(end + len(entry.FileHeader()) + 4) % _ALIGNMENT
        entry.extra = struct.pack(f"<HH{padding}x", _PADDING_FIELD, padding)
        file.seek(end + len(entry.FileHeader()))
        for part in parts:
            entry.CRC = crc32(part, entry.CRC)
            file.write(part)
        file.seek(end)  # the sum stands before the bytes
        file.write(start := entry.FileHeader())
        crc, end = crc32_combine(crc32(start, crc), entry.CRC, size), end + len(start) + size
        entry.extra = b""
        entries.append(entry)
    file.seek(end)
    with zipfile.ZipFile(file, "w") as archive:
        archive.filelist, archive.comment = entries, bytes(_CHECKSUM_BYTES)
    file.seek(0 if version == 1 else end)
    checksum = _checksum(version, file.read()[:-_CHECKSUM_BYTES], crc)
    file.seek(-_CHECKSUM_BYTES, os.SEEK_END)
    file.write(checksum)


def _checksum(version: int, content: Any, earlier_crc: int = 0) -> bytes:
    """What ends a file, from the bytes before it."""
    if version == 1:
        return hashlib.sha256(content).hexdigest().encode()
    return _CRC + b"%08x" % crc32(content, earlier_crc)


@lru_cache(maxsize=64)
def _npy_header(shape: tuple[int, ...], is_fortran: bool, dtype: np.dtype) -> bytes:
    header = io.BytesIO()
    described = {"descr": npy.dtype_to_descr(dtype), "fortran_order": is_fortran, "shape": shape}
    npy.write_array_header_2_0(header, described)
    return header.getvalue()


def _as_npy(header: bytes, array: np.ndarray) -> Iterator[Any]:
    """The header, and then the bytes a few rows at a time, so that no whole copy is made."""
    yield memoryview(header)
    if array.nbytes:
        rows = np.atleast_1d(array.T if np.isfortran(array) else array)
        step = max(1, _CHUNK_BYTES * len(rows) // array.nbytes)
        for start in range(0, len(rows), step):
            yield rows[start : start + step].ravel().view(np.uint8).data


def _verified(file: io.BufferedReader, path: object) -> memoryview:
    start = file.read(_NAME_OFFSET + len(_HEADER))
    if not (b"PK".startswith(start[:2]) and _HEADER.encode().startswith(start[_NAME_OFFSET:])):
        raise DataError(f"'{path}' is not a file that posteriori saved.")
    file.seek(0)
    content, crc, count = np.empty(os.fstat(file.fileno()).st_size, np.uint8).data, 0, 0
    body = content[:-_CHECKSUM_BYTES]
    for place in range(0, len(content), _CHUNK_BYTES):  # each is summed while it is in the cache
        count += file.readinto(content[place : place + _CHUNK_BYTES])
        crc = crc32(body[place : place + _CHUNK_BYTES], crc)
    stated = bytes(content[-_CHECKSUM_BYTES:])
    found = _checksum(2, b"", crc) if stated.startswith(_CRC) else _checksum(1, body)
    if stated != found or count < len(content):
        raise DataError(
            f"'{path}' is cut off or altered: its checksum does not match. "
            "Copy it again from the original, or save it anew."
        )
    return content


def _read(archive: zipfile.ZipFile, content: memoryview, path: object, kind: str | None) -> Saved:
    # Members are never compressed, so reading takes no more memory than the file's size.
    if sum(entry.file_size for entry in archive.infolist()) > len(content):
        raise ValueError("its members are larger than the file")

    def member(name: str) -> memoryview:
        entry = archive.getinfo(name)
        start = entry.header_offset + _NAME_OFFSET
        start += sum(struct.unpack("<HH", content[start - 4 : start]))  # the name and the extras
        return content[start : start + entry.file_size]

    header = json.loads(bytes(member(_HEADER)))
    if header["format"] > FORMAT_VERSION:
        raise DataError(
            f"'{path}' has format {header['format']}, and this posteriori reads up to format "
            f"{FORMAT_VERSION}. Upgrade posteriori to open it."
        )
    if kind is not None and header["kind"] != kind:
        raise DataError(f"'{path}' holds a {header['kind']!r}, but a {kind!r} is needed here.")
    arrays = {name: _as_array(member(f"{k}.npy")) for k, name in enumerate(header["arrays"])}
    return Saved(header["kind"], header["format"], dict(header["metadata"]), arrays)


def _as_array(member: memoryview) -> np.ndarray:
    """The array in place. NumPy refuses a shape that the bytes do not fill."""
    start = npy.MAGIC_LEN + 4 + int.from_bytes(member[npy.MAGIC_LEN :][:4], "little")
    shape, is_fortran, dtype = _described(bytes(member[npy.MAGIC_LEN : start]))
    if dtype.hasobject or min(shape, default=0) < 0:
        raise ValueError("an array holds Python objects, or has no possible shape")
    array = np.ndarray(shape, dtype, member[start:], order="F" if is_fortran else "C")
    return array if array.flags.aligned else array.copy("K")


@lru_cache(maxsize=64)
def _described(header: bytes) -> Any:
    return npy.read_array_header_2_0(io.BytesIO(header))
