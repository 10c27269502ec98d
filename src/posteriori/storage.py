"""The one file format: a kind, JSON metadata and named arrays in a checksummed ZIP archive."""

import hashlib
import json
import math
import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from posteriori.errors import DataError

FORMAT_VERSION = 1

_HEADER = "posteriori.json"
_NAME_OFFSET = 30  # where a ZIP archive keeps the name of its first member
_DIGEST_BYTES = 64  # SHA-256 in hexadecimal
_CHUNK_BYTES = 1 << 20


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
    header = json.dumps(
        {"format": FORMAT_VERSION, "kind": kind, "arrays": [*values], "metadata": dict(metadata)},
        default=_plain,
    )
    with replacing(path) as file:
        _write(file, header, list(values.values()))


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
        raise DataError(
            f"Cannot save to '{path}': {error.strerror}. An earlier file there is unchanged."
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def load(path: str | os.PathLike[str], kind: str | None = None) -> Saved:
    """Read a file, running no code from it. With `kind`, refuse a file of another kind."""
    try:
        with Path(path).expanduser().open("rb") as file:
            size = _verified_size(file, path)
            with zipfile.ZipFile(file) as archive:
                return _read(archive, size, path, kind)
    except DataError:
        raise
    except OSError as error:
        raise DataError(f"Cannot read '{path}': {error.strerror}.") from error
    except (zipfile.BadZipFile, EOFError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise DataError(f"'{path}' is not laid out as a posteriori file: {error}.") from error


def _plain(value: object) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"Metadata must be JSON values, but holds a {type(value).__name__}.")


def _digest(file: IO[bytes], size: int) -> bytes:
    """The checksum of a file of `size` bytes, which covers everything but its own place."""
    file.seek(0)
    digest = hashlib.sha256()
    for left in range(size - _DIGEST_BYTES, 0, -_CHUNK_BYTES):
        digest.update(file.read(min(left, _CHUNK_BYTES)))
    return digest.hexdigest().encode()


def _write(file: IO[bytes], header: str, arrays: list[np.ndarray]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = bytes(_DIGEST_BYTES)
        # A bare ZipInfo has a fixed date, so equal contents give equal bytes.
        archive.writestr(zipfile.ZipInfo(_HEADER), header)
        for index, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{index}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(2, 0), allow_pickle=False)
    digest = _digest(file, file.seek(0, os.SEEK_END))
    file.seek(-_DIGEST_BYTES, os.SEEK_END)
    file.write(digest)


def _verified_size(file: IO[bytes], path: object) -> int:
    start = file.read(_NAME_OFFSET + len(_HEADER))
    if not (b"PK".startswith(start[:2]) and _HEADER.encode().startswith(start[_NAME_OFFSET:])):
        raise DataError(f"'{path}' is not a file that posteriori saved.")
    size = file.seek(0, os.SEEK_END)
    if _digest(file, size) != file.read():
        raise DataError(
            f"'{path}' is cut off or altered: its checksum does not match. "
            "Copy it again from the original, or save it anew."
        )
    return size


def _read(archive: zipfile.ZipFile, size: int, path: object, kind: str | None) -> Saved:
    # Members are never compressed, so reading takes no more memory than the file's size.
    if sum(member.file_size for member in archive.infolist()) > size:
        raise ValueError("its members are larger than the file")
    header = json.loads(archive.read(_HEADER))
    if header["format"] > FORMAT_VERSION:
        raise DataError(
            f"'{path}' has format {header['format']}, and this posteriori reads up to format "
            f"{FORMAT_VERSION}. Upgrade posteriori to open it."
        )
    if kind is not None and header["kind"] != kind:
        raise DataError(f"'{path}' holds a {header['kind']!r}, but a {kind!r} is needed here.")
    arrays = {}
    for index, name in enumerate(header["arrays"]):
        info = archive.getinfo(f"{index}.npy")
        with archive.open(info) as member:
            npy.read_magic(member)
            shape, _, dtype = npy.read_array_header_2_0(member)
            if math.prod(shape) * dtype.itemsize > info.file_size:
                raise ValueError(f"array {name!r} is shorter than its shape says")
            member.seek(0)
            arrays[name] = npy.read_array(member, allow_pickle=False)
    return Saved(header["kind"], header["format"], dict(header["metadata"]), arrays)
