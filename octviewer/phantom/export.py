"""Exports simulated eyes as a labelled data set with ground truth."""

import csv
import hashlib
import shutil
import uuid
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
from PIL import Image, PngImagePlugin

from octviewer.core.errors import InputError
from octviewer.core.output import stage_output_directory
from octviewer.phantom.ground_truth import GroundTruth
from octviewer.phantom.parameters import PhantomParameters
from octviewer.phantom.presets import format_preset
from octviewer.phantom.renderer import Renderer
from octviewer.phantom.volumes import get_volume_bscans, render_fundus

FORMAT_VERSION = 1
SIMULATED_DESCRIPTION = "Simulated by octviewer's phantom"
"""Stored in the metadata of every exported image."""
_GROUND_TRUTH_FILE = "truth.h5"
_LABELS_FILE = "labels.csv"
_COLUMNS = ["file", "label", "patient", "source", "scanner"]


def export_dataset(
    eyes: Iterable[PhantomParameters], output_directory: Path, scanner: str, bscan_count: int = 0
) -> Generator[None]:
    """Add `eyes` to the data set in `output_directory`, yielding once per rendered B-scan.

    A `bscan_count` above 0 also writes each eye's volume. Files are published when the generator
    is exhausted, so closing it early changes nothing. File names include a hash of the parameters.
    """
    renderer = Renderer()
    scanner = scanner.lstrip("=+-@\t\r")  # a spreadsheet would evaluate it as a formula
    with stage_output_directory(output_directory, "simulate") as staging:
        rows = _read_existing_labels(output_directory)
        with _open_ground_truth(output_directory, staging) as ground_truth_file:
            for eye in eyes:
                preset_text = format_preset(eye)
                patient = f"{eye.pathology}-{eye.seed:010d}"
                name = f"{patient}-{hashlib.sha256(preset_text.encode()).hexdigest()[:8]}"
                file_name = f"{name}.png"
                _check_replaceable(output_directory / file_name)
                group = ground_truth_file.require_group(name)
                group.attrs.update(
                    file=file_name, label=eye.pathology.value, parameters=preset_text
                )
                group.attrs.update(axial_um=eye.scan.axial_um, lateral_um=eye.scan.lateral_um)
                _write_ground_truth(group, renderer.render_ground_truth(eye))
                metadata = PngImagePlugin.PngInfo()
                metadata.add_text("Description", SIMULATED_DESCRIPTION)
                image = Image.fromarray(renderer.render_image(eye))
                image.save(staging / file_name, pnginfo=metadata)
                row = [file_name, eye.pathology.value, patient, "phantom", scanner]
                rows.setdefault(file_name, row)
                yield
                if bscan_count:
                    _check_replaceable(output_directory / f"{name}.tif")
                    yield from _write_volume(eye, bscan_count, staging / f"{name}.tif", group)
        with (staging / _LABELS_FILE).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([_COLUMNS, *rows.values()])


def _check_replaceable(path: Path) -> None:
    if path.exists() and SIMULATED_DESCRIPTION.encode() not in path.read_bytes():
        raise InputError(f"{path} is not a simulated image: move it, or choose another directory")


def _write_volume(
    eye: PhantomParameters, bscan_count: int, path: Path, eye_group: h5py.Group
) -> Iterator[None]:
    """Write an OME-TIFF, whose metadata give readers the spacing, laterality and B-scan order."""
    import tifffile  # slow to import

    eye_group.pop("volume", None)
    volume_group = eye_group.create_group("volume")
    volume_group.attrs["file"] = path.name
    volume_group["fundus"] = render_fundus(eye)
    renderer = Renderer()
    images = np.empty((bscan_count, eye.scan.rows, eye.scan.columns), np.uint8)
    for index, bscan in enumerate(get_volume_bscans(eye, bscan_count)):
        images[index] = renderer.render_image(bscan)
        bscan_group = volume_group.create_group(str(index))
        bscan_group.attrs["y_mm"] = bscan.pose.slice_y_mm
        _write_ground_truth(bscan_group, renderer.render_ground_truth(bscan))
        yield
    metadata = {
        # The default UUID is time-based and contains the computer's network address.
        "UUID": str(uuid.uuid5(uuid.NAMESPACE_OID, f"{path.name} {bscan_count}")),
        "axes": "ZYX",
        "Description": SIMULATED_DESCRIPTION,
        "PhysicalSizeX": eye.scan.lateral_um,
        "PhysicalSizeY": eye.scan.axial_um,
        "MapAnnotation": {"eye": eye.eye.side.value, "first": "top"},
    }
    if bscan_count > 1:
        metadata["PhysicalSizeZ"] = 1000 * eye.scan.width_mm / (bscan_count - 1)
    tifffile.imwrite(path, images, ome=True, photometric="minisblack", metadata=metadata)


def _write_ground_truth(group: h5py.Group, ground_truth: GroundTruth) -> None:
    for name in ("surfaces", "masks", "attenuation"):
        group.pop(name, None)
    group["surfaces"] = np.stack(list(ground_truth.boundaries.values()))
    group["surfaces"].attrs["names"] = list(ground_truth.boundaries)
    masks = {f"masks/{name}": mask for name, mask in ground_truth.masks.items()}
    for name, values in {"attenuation": ground_truth.attenuation_per_mm, **masks}.items():
        group.create_dataset(name, data=values, compression=1, shuffle=True)


def _read_existing_labels(directory: Path) -> dict[str, list[str]]:
    """Return the rows by file name. `stage_output_directory` has checked the header."""
    path = directory / _LABELS_FILE
    if not path.exists():
        return {}
    if not (directory / _GROUND_TRUTH_FILE).exists():
        raise InputError(f"{path} has no {_GROUND_TRUTH_FILE} beside it: choose another directory")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = [row for row in csv.reader(file) if row]
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} is not valid UTF-8 CSV: choose another directory") from error
    return {row[0]: row for row in rows[1:]}


@contextmanager
def _open_ground_truth(directory: Path, staging: Path) -> Iterator[h5py.File]:
    """Open a staged copy of the ground truth in `directory`, or a new file, for appending."""
    existing = directory / _GROUND_TRUTH_FILE
    staged = staging / _GROUND_TRUTH_FILE
    if existing.exists():
        shutil.copyfile(existing, staged)
    staged.touch()
    mode = "r+" if staged.stat().st_size else "w"
    # On a full disk, HDF5's own driver crashes, and its chunk cache fails inside a destructor.
    with staged.open("r+b") as raw, h5py.File(raw, mode, rdcc_nbytes=0) as file:
        version = file.attrs.get("format_version", FORMAT_VERSION)
        if version != FORMAT_VERSION:
            raise InputError(f"{existing} has format_version {version}: choose another directory")
        file.attrs.update(format_version=FORMAT_VERSION, attenuation_unit="1/mm")
        yield file
