"""The duplicate search between two sets of fingerprints, and duplicates.csv."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from octviewer.core.arrays import Float32Array
from octviewer.core.errors import InputError
from octviewer.core.parallel import parallel_map
from octviewer.export.tables import write_csv
from trainer.audit.alignment import (
    IDENTITY_WARP,
    describe_transform,
    estimate_warp,
    measure_similarity,
)
from trainer.audit.candidates import CandidateIndex
from trainer.audit.fingerprints import MAX_WORKERS, Fingerprint

DUPLICATES_FILENAME = "duplicates.csv"
_COLUMNS = "a", "b", "kind", "similarity", "grain", "frame_a", "frame_b"
_QUERY_BATCH_SIZE = 1000
_RESULT_BATCH_SIZE = 200
_Candidate = tuple[Fingerprint, Fingerprint, list[Float32Array]]
"""A pair and its initial warps."""


class DuplicatePair(NamedTuple):
    """A row of duplicates.csv."""

    a: Path
    b: Path
    kind: str
    ssim: float
    speckle_correlation: float
    frame_a: int
    frame_b: int


def find_duplicates(
    a: Sequence[Fingerprint], b: Sequence[Fingerprint]
) -> Iterator[list[DuplicatePair]]:
    """Yield batches, possibly empty, so that the caller can cancel between them.

    `a` and `b` may overlap. Each pair is reported once.
    """
    if not a or not b:
        return
    by_digest = defaultdict(list)
    for fingerprint in a:
        by_digest[fingerprint.sha256].append(fingerprint)
    search = partial(_find_candidates, CandidateIndex(a), a, by_digest)
    queries = batched(tqdm(b, "Searching", leave=False, disable=None), _QUERY_BATCH_SIZE)
    candidates: dict[frozenset[Fingerprint], _Candidate] = {}
    for batch in parallel_map(search, queries, max_workers=MAX_WORKERS):
        for candidate in batch:
            candidates.setdefault(frozenset(candidate[:2]), candidate)
        yield []
    tracked_candidates = tqdm(candidates.values(), "Comparing", leave=False, disable=None)
    verified = parallel_map(_verify_candidate, tracked_candidates, max_workers=MAX_WORKERS)
    for pairs in batched(verified, _RESULT_BATCH_SIZE):
        yield [pair for pair in pairs if pair]


def write_duplicates(path: Path, duplicates: Iterable[DuplicatePair]) -> None:
    write_csv(path, _COLUMNS, sorted(duplicates))


def _find_candidates(
    index: CandidateIndex,
    a: Sequence[Fingerprint],
    by_digest: dict[bytes, list[Fingerprint]],
    b: Sequence[Fingerprint],
) -> list[_Candidate]:
    warps: dict[tuple[Fingerprint, Fingerprint], list[Float32Array]] = {
        (identical, query): [] for query in b for identical in by_digest.get(query.sha256, ())
    }
    for i, j, flip_index in index.find_keypoint_matches(b):
        if a[i] is not b[j] and (warp := estimate_warp(a[i], b[j], flip_index)) is not None:
            warps.setdefault((a[i], b[j]), []).append(warp)
    for i, j in index.find_hash_matches(b):
        warps.setdefault((a[i], b[j]), []).append(IDENTITY_WARP)
    return [(match, query, warps[match, query]) for match, query in warps if match is not query]


def _verify_candidate(candidate: _Candidate) -> DuplicatePair | None:
    a, b, warps = candidate
    if (a.sha256, a.shape) == (b.sha256, b.shape):
        return DuplicatePair(a.path, b.path, "identical", 1, 1, a.frame, b.frame)
    try:
        images = a.read_working_image(), b.read_working_image()
    except InputError as error:
        raise InputError(f"{a.path} or {b.path} changed during the audit: {error}") from error
    for warp in warps:
        if (similarity := measure_similarity(*images, warp)) and similarity.is_duplicate:
            kind = describe_transform(similarity.warp, is_resized=a.shape != b.shape)
            scores = round(similarity.ssim, 3), round(similarity.speckle_correlation, 3)
            return DuplicatePair(a.path, b.path, kind, *scores, a.frame, b.frame)
    return None
