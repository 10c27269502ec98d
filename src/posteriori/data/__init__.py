"""Reading and checking tables: files, frames and mappings of arrays."""

from posteriori.data.labels import encode
from posteriori.data.mappings import with_columns
from posteriori.data.sources import read_table
from posteriori.data.table import Table, concatenate

__all__ = ["Table", "concatenate", "encode", "read_table", "with_columns"]
