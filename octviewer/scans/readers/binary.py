"""Bounds-checked reading of binary files, whose length fields may be corrupt."""

import io
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from octviewer.scans.errors import ScanError

Record = dict[str, Any]


class BoundedFile(io.BufferedReader):
    """Limits each read to the file size, since Python allocates the requested size up front."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self.size = os.fstat(self.fileno()).st_size

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size and min(size, self.size))

    def read_exactly(self, offset: int, size: int) -> bytes:
        if not 0 <= offset <= offset + size <= self.size:
            raise ScanError("truncated or corrupt: unexpected end of file")
        self.seek(offset)
        return self.read(size)


class RecordLayout:
    """A fixed-size record. Each keyword is a field, as its NumPy type and its byte offset."""

    def __init__(self, record_size: int, /, **fields: tuple[str, int]) -> None:
        self.size = record_size
        formats, offsets = zip(*fields.values(), strict=True)
        self.dtype = np.dtype(
            {"names": [*fields], "formats": formats, "offsets": offsets, "itemsize": record_size}
        )

    def parse(self, data: bytes) -> Record:
        """Return the fields as Python values. Fields beyond the end of `data` are zero."""
        record = np.frombuffer(data[: self.size].ljust(self.size, b"\0"), self.dtype)[0]
        values = {name: record[name].tolist() for name in self.dtype.names or ()}
        return {
            name: _decode_text(value) if isinstance(value, bytes) else value
            for name, value in values.items()
        }

    def read(self, file: BoundedFile, offset: int) -> Record:
        return self.parse(file.read_exactly(offset, self.size))


def read_bytes(path: Path, offset: int, size: int) -> bytes:
    with BoundedFile(path) as file:
        return file.read_exactly(offset, size)


def read_array(path: Path, offset: int, dtype: DTypeLike, *shape: int) -> np.ndarray:
    size = np.dtype(dtype).itemsize * math.prod(shape)
    return np.frombuffer(read_bytes(path, offset, size), dtype).reshape(shape).copy()


def _decode_text(field: bytes) -> str:
    """Decode a null-terminated Windows-1252 string."""
    return field.partition(b"\0")[0].decode("cp1252", "replace").strip()
