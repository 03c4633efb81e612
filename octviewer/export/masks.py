"""Segmentations as mask files: of a volume, and as a de-identified training set."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from octviewer.analysis.annotated_measurements import apply_entered_spacing
from octviewer.analysis.service import AnalysisService
from octviewer.analysis.volume import analyze_volume
from octviewer.core.arrays import UInt8Array
from octviewer.core.errors import InputError
from octviewer.core.files import atomic_path, write_json
from octviewer.core.output import prepare_empty_directory
from octviewer.export.dataset import DatasetCounts, compute_patient_pseudonym
from octviewer.preprocessing.crop import find_crop_region
from octviewer.presentation.burned_in_text import find_text_free_retina
from octviewer.presentation.deidentification import deidentify
from octviewer.presentation.worklist import WorklistItem
from octviewer.scans.errors import ScanError
from octviewer.scans.geometry import get_slice_um
from octviewer.scans.loading import open_volume
from octviewer.scans.volume import Volume
from octviewer.segmentation.classes import CLASS_NAMES, UNKNOWN, SegmentationClass
from octviewer.segmentation.edits import apply_edits
from octviewer.segmentation.result import BScanSegmentation
from octviewer.storage.annotation_store import AnnotationStore
from octviewer.storage.identity import VolumeIdentity

type MaskFormat = Literal["png", "nifti"]

CLASSES_FILENAME = "classes.json"
"""The class name of each mask value. It is written last, so it marks a complete export."""


class MaskExample(NamedTuple):
    volume: Volume
    bscan_index: int
    segmentation: BScanSegmentation


def export_masks(
    volume: Volume,
    segmentations: Sequence[BScanSegmentation],
    directory: Path,
    mask_format: MaskFormat,
) -> None:
    """Write a PNG for each B-scan, named by its index, or mask.nii.gz and image.nii.gz."""
    masks = [segmentation.to_class_map() for segmentation in segmentations]
    if mask_format == "nifti" and len({mask.shape for mask in masks}) > 1:
        raise InputError("its B-scans differ in size, so they can be exported only as PNG")
    prepare_empty_directory(directory)
    if mask_format == "png":
        for index, mask in enumerate(masks):
            _write_png(directory / f"{index:04d}.png", mask)
    else:
        images = [_read_image(volume, index, mask) for index, mask in enumerate(masks)]
        _write_nifti(directory / "image.nii.gz", images, volume, intent="none")
        _write_nifti(directory / "mask.nii.gz", masks, volume, intent="label")
    write_json(directory / CLASSES_FILENAME, dict(enumerate(CLASS_NAMES)))


def export_mask_set(
    examples: Iterable[MaskExample], store: AnnotationStore, directory: Path
) -> DatasetCounts:
    """Write a mask set for `octviewer train`. `store` supplies the pseudonyms.

    A B-scan is skipped if it is unreadable, or if de-identification finds no retina in it.
    """
    prepare_empty_directory(directory)
    split_directory = directory / "train"
    for name in ("images", "masks"):
        (split_directory / name).mkdir(parents=True)
    stems = set()
    skipped_count = 0
    get_identity = lru_cache(maxsize=1)(VolumeIdentity.from_volume)  # decodes the whole volume
    for example in examples:
        identity = get_identity(example.volume)
        if not identity or not (arrays := _deidentify_example(example)):
            skipped_count += 1
            continue
        patient = compute_patient_pseudonym(example.volume.patient, store).removeprefix("p")
        # Training identifies a patient by the last decimal number before the underscore.
        number = int(patient or store.compute_pseudonym(identity.key), 16)
        stem = f"p{number}_{store.compute_pseudonym(f'{identity.key}/{example.bscan_index}')}"
        for name, array in zip(("images", "masks"), arrays, strict=True):
            _write_png(split_directory / name / f"{stem}.png", array)
        stems.add(stem)
    write_json(directory / CLASSES_FILENAME, dict(enumerate(CLASS_NAMES)))
    return DatasetCounts(len(stems), skipped_count)


def export_edited_masks(
    items: Sequence[WorklistItem], service: AnalysisService, store: AnnotationStore, directory: Path
) -> DatasetCounts:
    """Write the manually edited B-scans of `items`. Interpolation alone is not ground truth."""
    examples = (example for item in items for example in _list_edited_examples(item, service))
    written_count = export_mask_set(examples, store, directory).written
    edited_count = len(
        {(item.identity, index) for item in items for index in _list_edited_indices(item)}
    )
    return DatasetCounts(written_count, edited_count - written_count)


def _list_edited_indices(item: WorklistItem) -> list[int]:
    return sorted({e.bscan_index for e in item.annotations.get_edits() if not e.is_interpolated})


def _list_edited_examples(item: WorklistItem, service: AnalysisService) -> list[MaskExample]:
    """Empty if the file has changed since it was edited."""
    try:
        volume = open_volume(*item.bscan_id)
    except ScanError:
        return []
    analysis = analyze_volume(apply_entered_spacing(volume, item.annotations), service)
    decoded = replace(volume, read_bscan=analysis.volume.read_bscan)
    if VolumeIdentity.from_volume(decoded) != item.identity:
        return []
    edited = apply_edits(analysis.segmentations, item.annotations.get_edits())
    return [MaskExample(decoded, i, edited[i]) for i in _list_edited_indices(item)]


def _deidentify_example(example: MaskExample) -> tuple[UInt8Array, UInt8Array] | None:
    """Return the cropped image and mask. Retina that de-identification erased is unlabeled."""
    try:
        image = example.volume.read_bscan(example.bscan_index).to_uint8()
    except ScanError:
        return None
    masked = deidentify(image)
    mask = example.segmentation.to_class_map()
    is_retina = ~np.isin(mask, (SegmentationClass.VITREOUS, SegmentationClass.CHOROID))
    # Not `masked != image`, which has the shape of any text on a black background.
    mask[is_retina & ~find_text_free_retina(image)] = UNKNOWN
    region = find_crop_region(image).slices
    return (masked[region], mask[region]) if np.ptp(masked[region]) else None


def _read_image(volume: Volume, index: int, mask: UInt8Array) -> UInt8Array:
    """An unreadable B-scan is black. Its mask is UNKNOWN."""
    try:
        return volume.read_bscan(index).to_uint8()
    except ScanError:
        return np.zeros_like(mask)


def _write_png(path: Path, image: UInt8Array) -> None:
    with atomic_path(path) as temporary:
        Image.fromarray(image).save(temporary)


def _write_nifti(path: Path, bscans: list[UInt8Array], volume: Volume, *, intent: str) -> None:
    """The axes are column, row and B-scan. Unless all spacings are known, the unit is the voxel."""
    from nibabel.nifti1 import Nifti1Image  # slow to import

    spacing_um = [volume.lateral_um, volume.axial_um, get_slice_um(volume)]
    spacing_mm = [um / 1000 for um in spacing_um if um]
    is_calibrated = len(spacing_mm) == len(spacing_um)
    x, y, z = spacing_mm if is_calibrated else (1, 1, 1)
    # Viewers draw the left and posterior directions rightward and downward.
    image = Nifti1Image(np.stack(bscans).T, np.diag([-x, -y, z, 1]))
    image.header.set_xyzt_units("mm" if is_calibrated else "unknown")
    image.header.set_intent(intent)
    with atomic_path(path) as temporary:
        image.to_filename(temporary)
