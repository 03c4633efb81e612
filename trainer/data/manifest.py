"""Reading a labelled data set: class directories, or a CSV table."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from octviewer.core.errors import InputError
from octviewer.scans.discovery import find_scans
from octviewer.scans.loading import open_scan
from octviewer.scans.volume import BScan
from trainer.progress import PROGRESS_FILENAME

SPLITS = ("train", "validation", "test")
_SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
_KERMANY_PATTERN = r"^(?:CNV|DME|DRUSEN|NORMAL)-(\d+)-\d+$"
_HEADERLESS_EXTENSIONS = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}


@dataclass(frozen=True)
class Example:
    path: Path
    label: str
    split: str = "train"
    patient: str = ""
    source: str = ""
    scanner: str = ""
    finding: str = ""
    """The source's finer label, from the `detail` column."""


def read_manifest(data: Path, patient_pattern: str | None = None) -> list[Example]:
    """Read class directories or a CSV file. Labels are converted to uppercase.

    A patient id comes from the first of: the `patient` column or a file name in Kermany's format,
    `patient_pattern`, and the file's header.
    """
    data = data.absolute()
    if (data / "labels.csv").is_file() and not _list_subdirectories(data):  # an octviewer export
        data /= "labels.csv"
    try:
        examples = list(_read_class_directories(data) if data.is_dir() else _read_csv(data))
    except csv.Error as error:
        raise InputError(f"{data} is not a table of labels: {error}") from error
    if not examples:
        raise InputError(f"{data} has no labelled scans: it needs class directories or a table")
    if patient_pattern and not any(_match_patient_id(e.path, patient_pattern) for e in examples):
        name = examples[0].path.name
        raise InputError(f"patient_pattern {patient_pattern} matches no file name, such as {name}")
    return [
        example
        if example.patient
        else replace(example, patient=_find_patient_id(example.path, patient_pattern))
        for example in examples
    ]


def count_labels(examples: list[Example]) -> dict[str, dict[str, int]]:
    """By split, then by label."""
    counts = {split: Counter(e.label for e in examples if e.split == split) for split in SPLITS}
    return {split: dict(count) for split, count in counts.items() if count}


def read_bscan(example: Example) -> BScan:
    volumes = open_scan(example.path)
    if (count := sum(volume.bscan_count for volume in volumes)) > 1:
        raise InputError(f"it has {count} B-scans and only one label")
    return volumes[0].read_bscan(0)


def parse_patient_id(path: Path) -> str:
    """Return the patient id of a file name in Kermany's format, or an empty string."""
    return _match_patient_id(path, _KERMANY_PATTERN)


def _match_patient_id(path: Path, pattern: str) -> str:
    """Search the file's stem. The id is the first group, or the whole match without a group."""
    match = re.search(pattern, path.stem)
    return (match[min(match.re.groups, 1)] or "") if match else ""


def _find_patient_id(path: Path, pattern: str | None) -> str:
    if pattern and (patient_id := _match_patient_id(path, pattern)):
        return patient_id
    if path.suffix.lower() in _HEADERLESS_EXTENSIONS:
        return ""
    try:
        return open_scan(path)[0].patient.id
    except InputError:  # reported when the file is decoded
        return ""


def _read_class_directories(root: Path) -> Iterator[Example]:
    for directory in (root, *_list_subdirectories(root)):
        if (directory / "classes.json").is_file() and any(directory.glob("*/masks/")):
            raise InputError(f"{directory} is a mask set: it needs a segmentation recipe or model")
    for directory in _list_subdirectories(root):
        split = _SPLIT_NAMES.get(directory.name.lower())
        for class_directory in _list_subdirectories(directory) if split else [directory]:
            paths = list(find_scans([class_directory]))
            if not paths:
                raise InputError(f"the class directory {class_directory} has no scans")
            label = class_directory.name.strip().upper()
            for path in paths:
                yield Example(path, label, split or "train", parse_patient_id(path))


def _list_subdirectories(root: Path) -> list[Path]:
    """Exclude hidden directories and training runs, which are not classes."""
    return sorted(
        path
        for path in root.iterdir()
        if path.is_dir()
        and not path.name.startswith((".", "__"))
        and not all((path / name).exists() for name in (PROGRESS_FILENAME, "recipe.json"))
    )


def _read_csv(table: Path) -> Iterator[Example]:
    try:
        lines = table.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    except UnicodeDecodeError as error:
        raise InputError(f"{table} is not UTF-8 text: save it as CSV UTF-8") from error
    header_index, delimiter, header = _find_header(table, lines)
    reader = csv.reader(lines[header_index + 1 :], delimiter=delimiter, skipinitialspace=True)
    examples: dict[Path, Example] = {}
    for cells in reader:
        row = dict(zip(header, map(str.strip, cells), strict=False))
        if not any(row.values()):
            continue
        location = f"{table}, line {header_index + 1 + reader.line_num}"
        if not row.get("file") or not row.get("label"):
            raise InputError(f"{location}: a row needs both a file and a label")
        if not row["label"].isprintable():
            raise InputError(
                f"{location}: the label {row['label']!r} has a non-printable character"
            )
        split = _SPLIT_NAMES.get(row.get("split", "").lower() or "train")
        if split is None:
            raise InputError(f"{location}: the split is {row['split']}, not train, val or test")
        path = table.parent / row["file"].replace("\\", "/")
        details = (row.get(column, "") for column in ("patient", "source", "scanner", "detail"))
        example = Example(path, row["label"].upper(), split, *details)
        if examples.setdefault(path, example) != example:
            raise InputError(f"{location}: {row['file']} is listed earlier with other values")
    yield from examples.values()


def _find_header(table: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Spreadsheets may have title rows above the header, and a locale-dependent delimiter."""
    for index, line in enumerate(lines[:50]):
        for delimiter in ",;\t":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = [cell.strip().lower() for cell in cells]
            if {"file", "label"} <= set(header):
                return index, delimiter, header
    raise InputError(f"{table} has no header row with the columns file and label")
