"""Opening a file and handing it to the reader for its format."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO

from posteriori.data.formats.delimited import read_delimited
from posteriori.data.formats.labelled import SIGNATURES, read_labelled
from posteriori.data.formats.parquet import ParquetFile
from posteriori.data.formats.records import read_json
from posteriori.data.formats.workbooks import read_workbook
from posteriori.data.table import Table
from posteriori.errors import DataError, suggest

MOST_BYTES = 2**31
_OPENERS: dict[bytes, Callable[[io.BytesIO], io.BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_PARQUET, _ZIP, _OLD_EXCEL = b"PAR1\x15", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
PACKED = (*_OPENERS, _PARQUET, _ZIP, _OLD_EXCEL, *SIGNATURES["Stata"], *SIGNATURES["SPSS"])
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')


def read_file(name: str, sheet: str | None = None) -> Table:
    """Read a file, or standard input for "-". Its content tells the format, not its name."""
    shown = "standard input" if name == "-" else repr(name)
    path = Path(name).expanduser()
    try:
        if name == "-":
            return _read_content(_limited(sys.stdin.buffer), sheet)
        if sheet is None and path.is_file() and is_parquet(path):
            return ParquetFile(path).table()
        if path.is_file():
            _check_size(path.stat().st_size)
            return _read_content(path.read_bytes(), sheet)
        with path.open("rb") as pipe:
            return _read_content(_limited(pipe), sheet)
    except FileNotFoundError:
        neighbours = sorted(file.name for file in path.parent.glob("*" + path.suffix))
        hint = suggest(path.name, neighbours, most=5) if neighbours else "Check the path."
        raise DataError(f"There is no file {shown}. {hint}") from None
    except DataError as error:
        raise DataError(f"Cannot read {shown}: {error}") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        reason = getattr(error, "strerror", None) or f"it is cut off or damaged ({error})"
        raise DataError(f"Cannot read {shown}: {reason}.") from None


def is_parquet(path: Path) -> bool:
    """Whether the file begins as Parquet does."""
    with path.open("rb") as file:
        return file.read(len(_PARQUET)) == _PARQUET


def is_json(text: str) -> bool:
    """Whether the text begins as JSON records do."""
    return _JSON.match(text) is not None


def _limited(file: IO[bytes] | io.BufferedIOBase) -> bytes:
    content = io.BytesIO()
    while chunk := file.read(2**24):
        content.write(chunk)
        _check_size(content.tell())
    return content.getvalue()


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise DataError(f"it holds more than {MOST_BYTES / 2**30:g} GiB. Save it as Parquet.")


def _read_content(content: bytes, sheet: str | None) -> Table:
    content = _unpacked(content)
    if not content:
        raise DataError("it is empty.")
    if content.startswith((_ZIP, _OLD_EXCEL)):
        return read_workbook(content, sheet)
    if sheet is not None:
        raise DataError("it is no workbook, so it has no sheets. Name none.")
    if content.startswith(_PARQUET):
        return ParquetFile(content).table()
    for program, signatures in SIGNATURES.items():
        if content.startswith(signatures):
            return read_labelled(content, program)
    text = _decoded(content)
    if "\0" in text:
        raise DataError(
            "it is not text, since it has a zero byte. Save it as CSV (plain, gzip, bzip2, xz or "
            "zip), Excel, Parquet, Stata, SPSS or JSON Lines."
        )
    return read_json(text) if is_json(text) else read_delimited(text)


def _unpacked(content: bytes) -> bytes:
    for magic, opener in _OPENERS.items():
        if content.startswith(magic):
            return _limited(opener(io.BytesIO(content)))
    if not content.startswith(_ZIP):
        return content
    archive = zipfile.ZipFile(io.BytesIO(content))
    _check_size(sum(member.file_size for member in archive.infolist()))
    names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/", name)]
    if "[Content_Types].xml" in names or "mimetype" in names:
        return content  # a workbook
    if len(names) != 1 or archive.getinfo(names[0]).flag_bits & 1:
        raise DataError("the archive must hold one file, without a password. Unpack it first.")
    return _limited(archive.open(names[0]))


def _decoded(content: bytes) -> str:
    from bs4 import UnicodeDammit

    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
