"""Data leakage: duplicates of one B-scan in two splits of a data set."""

import logging
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from trainer.audit.duplicates import (
    DUPLICATES_FILENAME,
    DuplicatePair,
    find_duplicates,
    write_duplicates,
)
from trainer.audit.fingerprints import Fingerprint, fingerprint_files
from trainer.data.manifest import SPLITS, Example

log = logging.getLogger(__name__)


def find_split_duplicates(
    examples: list[Example], fingerprints: list[Fingerprint]
) -> Iterator[list[DuplicatePair]]:
    """Yield batches, as `find_duplicates` does. `a` is in the earlier of the two SPLITS."""
    splits = {example.path: example.split for example in examples}
    train, validation, test = (
        [fingerprint for fingerprint in fingerprints if splits[fingerprint.path] == split]
        for split in SPLITS
    )
    yield from find_duplicates(train, validation + test)
    yield from find_duplicates(validation, test)


def describe_leakage(examples: list[Example], duplicates: list[DuplicatePair]) -> Iterator[str]:
    splits = {example.path: example.split for example in examples}
    leaked = {(pair.b, splits[pair.a]) for pair in duplicates}
    counts = Counter((splits[path], source_split) for path, source_split in leaked)
    for (split, source_split), count in sorted(counts.items(), reverse=True):
        subject = "B-scan has" if count == 1 else "B-scans have"
        yield f"{count:,} {split} {subject} a duplicate in the {source_split} split"


def report_split_leakage(examples: list[Example], run_directory: Path) -> None:
    """Write duplicates.csv to `run_directory`, and log a warning for each pair of splits."""
    files = fingerprint_files(example.path for example in examples)
    fingerprints = [fingerprint for file in files.values() for fingerprint in file.fingerprints]
    duplicates = list(chain.from_iterable(find_split_duplicates(examples, fingerprints)))
    write_duplicates(run_directory / DUPLICATES_FILENAME, duplicates)
    for message in describe_leakage(examples, duplicates):
        log.warning("%s: see %s", message, run_directory / DUPLICATES_FILENAME)
