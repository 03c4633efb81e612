"""Listing a data directory: its mask sets, and its labelled B-scans without masks."""

import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image

from octviewer.core.arrays import UInt8Array
from octviewer.core.errors import InputError
from octviewer.export.masks import CLASSES_FILENAME
from octviewer.scans.errors import wrap_read_errors
from octviewer.segmentation.classes import CLASS_NAMES, UNKNOWN, SegmentationClass
from trainer.data.manifest import Example, parse_patient_id, read_bscan, read_manifest
from trainer.segmentation.recipe import parse_classes

_IGNORE_VALUE = 255
_SPLITS = ("train", "test")


@dataclass(frozen=True)
class Source:
    """A mask set, or a classification data set."""

    name: str
    examples: list[Example]
    classes: Mapping[str, Sequence[SegmentationClass]]
    """For each mask class, the classes that its pixels may have. Empty without masks."""
    mask_values: Mapping[int, str]
    """The mask class of each value. A name that is not in `classes` marks unlabeled pixels."""

    @property
    def has_masks(self) -> bool:
        return bool(self.classes)

    def read_masked_image(self, example: Example) -> tuple[UInt8Array, UInt8Array]:
        """Return the image, and each pixel's index in `classes` (their count if unlabeled)."""
        image = read_bscan(example).to_uint8()
        path = example.path.parents[1] / "masks" / f"{example.path.stem}.png"
        if not path.is_file():
            raise InputError(f"it has no mask {path}")
        with wrap_read_errors("mask"), Image.open(path, formats=["PNG"]) as file:
            is_valid = file.mode in ("1", "L", "P") and file.size == image.shape[::-1]
            mask = np.asarray(file, np.uint8) if is_valid else None
        if mask is None:
            raise InputError("its mask must be an 8-bit gray or indexed PNG of the image's size")
        values = np.flatnonzero(np.bincount(mask.ravel())).tolist()
        if unlisted := set(values) - {*self.mask_values, _IGNORE_VALUE}:
            raise InputError(f"its mask has the value {min(unlisted)}, which classes.json lacks")
        indices = {name: index for index, name in enumerate(self.classes)}
        lookup = [
            indices.get(self.mask_values.get(value, ""), len(indices)) for value in range(256)
        ]
        return image, np.array(lookup, np.uint8)[mask]


def find_mask_sets(data: Path) -> list[Path]:
    """Return `data` if it is a mask set, or else its subdirectories that are."""
    if (data / CLASSES_FILENAME).is_file():
        return [data]
    return sorted(path.parent for path in data.glob(f"*/{CLASSES_FILENAME}"))


def read_sources(data: Path, mask_classes: Mapping[str, Sequence[str]]) -> list[Source]:
    """Beside mask sets, every other subdirectory of `data` must be a classification data set."""
    data = data.absolute()
    mask_sets = find_mask_sets(data)
    if not mask_sets:
        if any(data.glob("*/masks")) or (data / "masks").is_dir():
            raise InputError(
                f"{data} is not a mask set: it needs classes.json, train/images and train/masks"
            )
        return [_read_unmasked_source(data)]
    directories = mask_sets if mask_sets == [data] else sorted(data.glob("[!.]*/"))
    return [
        _read_mask_set(path, mask_classes) if path in mask_sets else _read_unmasked_source(path)
        for path in directories
    ]


def get_patient_key(patient: str) -> str:
    """Return the last number in the id, since data sets prefix one patient's id differently."""
    return str((re.findall(r"\d+", patient) or [patient])[-1])


def is_validation_patient(patient: str, fraction: float) -> bool:
    """Depends on the id alone, so a patient stays in one split as data is added."""
    return zlib.crc32(get_patient_key(patient).encode(errors="replace")) < fraction * 2**32


def assign_split(example: Example, validation_fraction: float) -> str:
    if example.split != "train":
        return example.split
    patient = example.patient or example.path.stem
    return "validation" if is_validation_patient(patient, validation_fraction) else "train"


def _read_unmasked_source(path: Path) -> Source:
    table = path / "labels.csv"
    return Source(_get_name(path), read_manifest(table if table.is_file() else path), {}, {})


def _read_mask_set(directory: Path, mask_classes: Mapping[str, Sequence[str]]) -> Source:
    path = directory / CLASSES_FILENAME
    try:
        values = msgspec.json.decode(path.read_text("utf-8-sig"), type=dict[int, str])
        members = {
            name: mask_classes.get(name, [name])
            for name in values.values()
            if name != CLASS_NAMES[UNKNOWN]
        }
        classes = {name: parse_classes(names) for name, names in members.items() if names}
    except (ValueError, msgspec.DecodeError) as error:
        raise InputError(f"{path}: {error}") from error
    if not classes or not all(0 <= value <= _IGNORE_VALUE for value in values):
        raise InputError(f"{path} must map mask values from 0 to 255 to class names")
    name = _get_name(directory)
    examples = [
        _create_masked_example(image_path, split, name)
        for split in _SPLITS
        for image_path in sorted((directory / split / "images").glob("[!.]*"))
    ]
    if not examples:
        raise InputError(f"{directory} has no files in train/images or test/images")
    return Source(name, examples, classes, values)


def _create_masked_example(path: Path, split: str, source: str) -> Example:
    """A stem is the patient id, a hyphen or underscore, and the B-scan's id.

    A stem in Kermany's format also starts with the B-scan's label.
    """
    if patient := parse_patient_id(path):
        return Example(path, path.stem.partition("-")[0], split, patient, source)
    return Example(path, "", split, re.sub(r"[-_][^-_]*$", "", path.stem), source)


def _get_name(path: Path) -> str:
    return path.name.encode(errors="backslashreplace").decode()
