"""Approximate nearest-neighbor search for candidate duplicates."""

from collections.abc import Iterator, Sequence

import numpy as np

from octviewer.core.arrays import Float32Array
from trainer.audit.fingerprints import Fingerprint
from trainer.audit.keypoints import FLIPS, KEYPOINT_COUNT, to_unit_vectors

_MAX_HAMMING_DISTANCE = 8
_MAX_HASH_MATCHES = 3
_MIN_CORRELATION = 0.8
_MIN_VOTES = 3
_CLUSTER_SIZE = 160
_MAX_CLUSTERS = 1600
_PROBE_COUNT = 4
_CHUNK_SIZE = 256
_MAX_DESCRIPTOR_MATCHES = 200
"""A descriptor with more matches is a scanner's icon or text, and casts no vote."""


class CandidateIndex:
    """Perceptual hashes, and an inverted file of descriptors with randomly chosen centroids."""

    def __init__(self, fingerprints: Sequence[Fingerprint]) -> None:
        self._hashes = _stack_hashes(fingerprints).T.copy()
        self._descriptors = _stack_descriptors(fingerprints)
        valid_rows = np.flatnonzero(self._descriptors.any((1, 2)))
        cluster_count = min(len(valid_rows) // _CLUSTER_SIZE + 1, _MAX_CLUSTERS)
        rng = np.random.default_rng(0)
        seed_rows = rng.choice(valid_rows if len(valid_rows) else 1, cluster_count, replace=False)
        self._centroids = to_unit_vectors(self._descriptors[seed_rows])
        clusters = self._find_nearest_clusters(self._descriptors, 0, 1)[valid_rows, 0]
        self._cluster_rows = [valid_rows[rows] for rows in self._group_by_cluster(clusters)]

    def find_hash_matches(self, queries: Sequence[Fingerprint]) -> Iterator[tuple[int, int]]:
        """(indexed position, query position) for pairs with a small Hamming distance."""
        for query_index, hashes in enumerate(_stack_hashes(queries)):
            phash_distances, dhash_distances = np.bitwise_count(self._hashes ^ hashes[:, None])
            distances = phash_distances + dhash_distances
            matches = np.flatnonzero(distances <= _MAX_HAMMING_DISTANCE)
            nearest = matches[np.argsort(distances[matches], kind="stable")[:_MAX_HASH_MATCHES]]
            for match_index in nearest.tolist():
                yield match_index, query_index

    def find_keypoint_matches(
        self, queries: Sequence[Fingerprint]
    ) -> Iterator[tuple[int, int, int]]:
        """(indexed position, query position, flip index) for pairs with matching descriptors."""
        descriptors = _stack_descriptors(queries)
        probe_count = min(_PROBE_COUNT, len(self._centroids))
        for flip_index in range(len(FLIPS)):
            votes = [np.empty(0, int)]
            clusters = self._find_nearest_clusters(descriptors, flip_index, probe_count)
            probes_by_cluster = self._group_by_cluster(clusters.ravel())
            for rows, probes in zip(self._cluster_rows, probes_by_cluster, strict=True):
                query_rows = probes // probe_count
                query_matches, matches = _match_descriptors(
                    to_unit_vectors(descriptors[query_rows], flip_index),
                    to_unit_vectors(self._descriptors[rows]),
                )
                # A vote encodes (indexed fingerprint, query descriptor) as one integer.
                match_indices = rows[matches] // KEYPOINT_COUNT
                votes.append(match_indices * len(descriptors) + query_rows[query_matches])
            unique_votes = np.unique(np.concatenate(votes))
            pairs, vote_counts = np.unique(unique_votes // KEYPOINT_COUNT, return_counts=True)
            for pair in pairs[vote_counts >= _MIN_VOTES].tolist():
                yield pair // len(queries), pair % len(queries), flip_index

    def _find_nearest_clusters(
        self, descriptors: np.ndarray, flip_index: int, count: int
    ) -> np.ndarray:
        clusters = np.empty((len(descriptors), count), np.int16)
        for start in range(0, len(descriptors), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            correlations = to_unit_vectors(descriptors[chunk], flip_index) @ self._centroids.T
            for rank in range(count):
                nearest = correlations.argmax(1)
                clusters[chunk, rank] = nearest
                correlations[np.arange(len(nearest)), nearest] = -np.inf
        return clusters

    def _group_by_cluster(self, clusters: np.ndarray) -> list[np.ndarray]:
        sizes = np.bincount(clusters, minlength=len(self._centroids))
        return np.split(np.argsort(clusters, kind="stable"), sizes.cumsum()[:-1])


def _stack_hashes(fingerprints: Sequence[Fingerprint]) -> np.ndarray:
    content = b"".join(fingerprint.perceptual_hashes for fingerprint in fingerprints)
    return np.frombuffer(content, np.uint64).reshape(-1, 2)


def _stack_descriptors(fingerprints: Sequence[Fingerprint]) -> np.ndarray:
    return np.concatenate([fingerprint.descriptors for fingerprint in fingerprints])


def _match_descriptors(queries: Float32Array, keys: Float32Array) -> tuple[np.ndarray, np.ndarray]:
    matches = np.flatnonzero(queries @ keys.T > _MIN_CORRELATION)
    query_rows, key_rows = np.divmod(matches, max(len(keys), 1))
    is_distinctive = np.bincount(query_rows)[query_rows] <= _MAX_DESCRIPTOR_MATCHES
    return query_rows[is_distinctive], key_rows[is_distinctive]
