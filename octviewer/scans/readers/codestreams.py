"""Decoding of the JPEG, JPEG-LS and JPEG 2000 codestreams embedded in scanner files."""

import io
import struct

import imagecodecs
import numpy as np
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile
from PIL.JpegImagePlugin import JpegImageFile

from octviewer.scans.errors import ScanError
from octviewer.scans.readers.images import decode_jpeg

_JPEG_MAGIC = b"\xff\xd8"
_JPEG_2000_MAGIC = b"\xff\x4f\xff\x51"
_JP2_MAGIC = b"\0\0\0\x0cjP  "
_END_MARKER = b"\xff\xd9"
_DCT_MARKERS = (0xC0, 0xC1, 0xC2)
_JPEG_LS_MARKER = 0xF7
_FRAME_MARKERS = (*_DCT_MARKERS, 0xC3, _JPEG_LS_MARKER)


def is_codestream(data: bytes) -> bool:
    return data.startswith((_JPEG_MAGIC, _JPEG_2000_MAGIC, _JP2_MAGIC))


def decode_codestream(data: bytes, shape: tuple[int, int]) -> np.ndarray:
    """Return grayscale or RGB samples. The header is checked against `shape` before decoding."""
    if not is_codestream(data):
        raise ScanError("corrupt image: it is not JPEG, JPEG-LS or JPEG 2000")
    if not data.startswith(_JP2_MAGIC) and _END_MARKER not in data[-16:]:  # decoders would pad it
        raise ScanError("truncated image: its compressed data ends early")
    if not data.startswith(_JPEG_MAGIC):
        with Jpeg2KImageFile(io.BytesIO(data)) as header:
            _check_shape(header.size[::-1], shape)
        return imagecodecs.jpeg2k_decode(data)
    marker, bit_depth, rows, columns = _parse_jpeg_header(data)
    _check_shape((rows, columns), shape)
    if marker in _DCT_MARKERS and bit_depth == 8:
        with JpegImageFile(io.BytesIO(data)) as image:
            return decode_jpeg(data, image).squeeze()
    if marker == _JPEG_LS_MARKER:
        return imagecodecs.jpegls_decode(data)
    return imagecodecs.jpeg8_decode(data)


def _parse_jpeg_header(data: bytes) -> tuple[int, int, int, int]:
    """Return the frame marker, bit depth, rows and columns (ITU T.81, B.2.2)."""
    offset = len(_JPEG_MAGIC)
    while offset + 9 <= len(data) and data[offset] == 0xFF:
        marker, length, bit_depth, rows, columns = struct.unpack_from(">xBHBHH", data, offset)
        if marker in _FRAME_MARKERS:
            return marker, bit_depth, rows, columns
        offset += 1 if marker == 0xFF else 2 + length
    raise ScanError("corrupt image: its JPEG header cannot be read")


def _check_shape(actual: tuple[int, ...], expected: tuple[int, int]) -> None:
    if actual != expected:
        raise ScanError(
            f"corrupt image: {actual[1]}×{actual[0]} pixels, expected {expected[1]}×{expected[0]}"
        )
