import sqlite3
from contextlib import closing

import numpy as np
import pytest

from octviewer.storage.prediction_cache import PredictionCache


@pytest.fixture
def database_path(cache_directory):
    return cache_directory / "answers.sqlite"


@pytest.fixture
def entries(database_path):
    """Entries that are in the database file itself, and not in its write-ahead log."""
    rng = np.random.default_rng(0)
    entries = {rng.bytes(32): rng.bytes(900) for _ in range(20)}
    with closing(PredictionCache()) as cache:
        for key, value in entries.items():
            cache.put(key, value)
    content = database_path.read_bytes()
    assert all(value in content for value in entries.values())
    return entries


def assert_recovers(entries):
    """No wrong value is returned, and after three runs that store their misses none is left."""
    for _ in range(3):
        with closing(PredictionCache()) as cache:
            for key, value in entries.items():
                assert cache.get(key) in (None, value)
                if cache.get(key) is None:
                    cache.put(key, value)
    with closing(PredictionCache()) as cache:
        assert {key: cache.get(key) for key in entries} == entries


SILENT_INDEX_CORRUPTION_SEEDS = [768, 1539, 1875]


@pytest.mark.parametrize("seed", [*range(30), *SILENT_INDEX_CORRUPTION_SEEDS])
def test_cache_random_corruption_returns_no_wrong_value_and_recovers(entries, database_path, seed):
    rng = np.random.default_rng(seed)
    content = np.fromfile(database_path, np.uint8)
    targets = [
        (0, len(content), 100),
        (0, 120, 2),  # file header
        (3900, 4096, 2),  # schema
        (4096, 12288, 300),  # root pages
        (8192, 8260, 2),  # cell pointers of the index
    ]
    start, stop, count = targets[seed % len(targets)]
    content[rng.integers(start, stop, count)] = rng.integers(0, 256, count)
    content.tofile(database_path)
    assert_recovers(entries)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"not a database" * 99,
        lambda content: content[:5000],
        lambda content: content.replace(b"CREATE TABLE", b"CREATE \xff\xfeBLE"),
        lambda content: content.replace(b"answer BLOB", b"answex BLOB"),
        lambda content: content[:18] + b"\x09" + content[19:],
    ],
    ids=["text", "truncated", "schema not UTF-8", "column name", "read-only write version"],
)
def test_cache_corrupt_structure_is_recreated(entries, database_path, corrupt):
    database_path.write_bytes(corrupt(database_path.read_bytes()))
    assert_recovers(entries)


def test_cache_locked_database_keeps_entries(entries, database_path):
    with closing(sqlite3.connect(database_path)) as other, closing(PredictionCache()) as cache:
        other.execute("BEGIN IMMEDIATE")
        cache.put(b"new", b"value")
        other.rollback()
        assert cache.get(b"new") is None
        assert {key: cache.get(key) for key in entries} == entries


def test_cache_at_max_bytes_evicts_oldest(database_path):
    with closing(PredictionCache(max_bytes=10**6)) as cache:
        for number in range(4000):
            cache.put(number.to_bytes(4), bytes(1000))
        assert cache.get((0).to_bytes(4)) is None
        assert cache.get((3999).to_bytes(4)) == bytes(1000)
    assert 10**5 < database_path.stat().st_size < 1.5 * 10**6
