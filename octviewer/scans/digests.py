"""Hashes of pixel data. Annotations are stored under them, so a change needs a migration."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from octviewer.scans.errors import ScanError, wrap_read_errors
from octviewer.scans.volume import BScan, V1Series


def compute_bscan_digest(bscan: BScan) -> bytes:
    values = bscan.values if bscan.source_values is None else bscan.source_values
    digest = hashlib.sha256(f"{bscan.shape[0]}x{bscan.shape[1]}".encode())
    digest.update(np.ascontiguousarray(values).data)
    return digest.digest()[:16]


def read_digest[T](read_bscan: Callable[[T], BScan], item: T) -> bytes:
    """Return the digest of `read_bscan(item)`, or b"" if that B-scan is unreadable."""
    try:
        with wrap_read_errors("image"):
            return compute_bscan_digest(read_bscan(item))
    except ScanError:
        return b""


def compute_v1_key(bscan_count: int, get_digest: Callable[[int], bytes]) -> str | None:
    """Return the key of annotation store format 1, which covers at most three B-scans."""
    indices = sorted({bscan_count * quarter // 4 for quarter in (1, 2, 3)})
    sample = b"".join(map(get_digest, indices))
    return hashlib.sha256(b"%d:%b" % (bscan_count, sample)).hexdigest()[:32] if sample else None


def build_v1_series[T](
    v1_items: Sequence[T], items: Sequence[T], read_v1_bscan: Callable[[T], BScan]
) -> V1Series | None:
    """Relate a volume of `items` to the `v1_items` that release 0.3.0 read. None if equal.

    An item identifies a B-scan in both sequences: its path or its frame number.
    """
    if v1_items == items:
        return None
    key = compute_v1_key(len(v1_items), lambda index: read_digest(read_v1_bscan, v1_items[index]))
    indices = {item: index for index, item in enumerate(items)}
    return V1Series(key, tuple(map(indices.get, v1_items)))
