"""Reader for AVI and MP4 exports of a volume, one B-scan per video frame."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from octviewer.scans.errors import ScanError
from octviewer.scans.pixels import build_bscan, check_frame_count, check_image_size
from octviewer.scans.readers.arrays import check_decoded_size, decode_cached
from octviewer.scans.readers.binary import BoundedFile
from octviewer.scans.signatures import Format
from octviewer.scans.volume import BScan, Volume

_MP4_BOX_HEADER = struct.Struct(">I4s")


def open_avi(path: Path) -> list[Volume]:
    with BoundedFile(path) as file:
        riff_size = int.from_bytes(file.read_exactly(4, 4), "little")
        if 8 + riff_size > file.size:
            raise ScanError(f"truncated AVI: it has {file.size} of its {8 + riff_size} bytes")
    return [_open_video(path, Format.AVI)]


def open_mp4(path: Path) -> list[Volume]:
    with BoundedFile(path) as file:
        offset = 0
        while offset + _MP4_BOX_HEADER.size <= file.size:
            size, _ = _MP4_BOX_HEADER.unpack(file.read_exactly(offset, _MP4_BOX_HEADER.size))
            if size == 1:  # a 64-bit size follows
                size = int.from_bytes(file.read_exactly(file.tell(), 8))
            offset += size or file.size - offset
        if offset > file.size:
            raise ScanError(f"truncated MP4: it has {file.size} of its {offset} bytes")
    return [_open_video(path, Format.MP4)]


def _open_video(path: Path, format: Format) -> Volume:
    with _open_capture(path) as capture:
        count = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
        width = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH))
        height = int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
    if count < 1:
        raise ScanError(f"truncated or corrupt {format}: it has no video frames")
    check_image_size(width, height)
    check_frame_count(count)
    check_decoded_size(3 * count * width * height)

    def read_bscan(index: int) -> BScan:
        frames = decode_cached(_decode_frames, path, count)
        # The decoder skips a corrupt frame, which would shift the index of all later ones.
        if len(frames) != count:
            raise ScanError(f"corrupt {format}: {len(frames)} of its {count} frames can be decoded")
        return build_bscan(frames[index][..., ::-1])

    return Volume(path, format, count, width, height, read_bscan)


def _decode_frames(path: Path, count: int) -> list[np.ndarray]:
    """Decode sequentially, since seeking in a compressed video is not frame-accurate."""
    frames: list[np.ndarray] = []
    with _open_capture(path) as capture:
        while len(frames) <= count and (bgr := capture.read()[1]) is not None:
            frames.append(bgr)
    return frames


@contextmanager
def _open_capture(path: Path) -> Iterator[cv2.VideoCapture]:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # failures are reported as ScanError
    capture = cv2.VideoCapture(os.path.abspath(path), cv2.CAP_FFMPEG)
    try:
        if not capture.isOpened():
            raise ScanError("the video is corrupt, or its codec is not supported")
        yield capture
    finally:
        capture.release()
