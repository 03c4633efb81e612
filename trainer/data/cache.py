"""An HDF5 cache of preprocessed B-scans, so that a run decodes each file once."""

import hashlib
from pathlib import Path

import h5py
import numpy as np

from octviewer.core.arrays import UInt8Array
from octviewer.core.errors import InputError
from octviewer.core.files import create_hdf5
from octviewer.core.parallel import parallel_map
from octviewer.preprocessing.retina import RetinaRoi
from octviewer.preprocessing.transform import InputTransform, Preprocessing, preprocess_bscan
from octviewer.scans.directories import get_file_signature
from trainer.data.manifest import Example, read_bscan
from trainer.progress import ProgressReporter


class BScanCache:
    def __init__(
        self,
        path: Path,
        examples: list[Example],
        preprocessing: Preprocessing,
        reporter: ProgressReporter,
    ) -> None:
        self.fingerprint = compute_dataset_fingerprint(examples, preprocessing)
        cache_key = self.fingerprint + _hash_modification_times(examples)
        if _read_cache_key(path) != cache_key:
            with create_hdf5(path) as file:
                _write_bscans(examples, preprocessing, file, reporter)
                file.attrs["fingerprint"] = cache_key
        with h5py.File(path) as file:
            self._rois = file["bands"][:]
            errors = file["problems"].asstr()[:]
            if images := file.get("pictures"):  # absent if no file is readable
                self._images = np.memmap(path, np.uint8, "r", images.id.get_offset(), images.shape)
        self.skipped = {e.path: error for e, error in zip(examples, errors, strict=True) if error}
        self._indices = {example.path: index for index, example in enumerate(examples)}

    def read(self, example: Example) -> tuple[UInt8Array, RetinaRoi]:
        """The image is a read-only view of the memory-mapped file."""
        index = self._indices[example.path]
        offset, slope, curvature, height = self._rois[index]
        return np.asarray(self._images[index]), RetinaRoi((offset, slope, curvature), height)


def compute_dataset_fingerprint(examples: list[Example], preprocessing: Preprocessing) -> str:
    """Checkpoints and ablation results store this hash, so the hashed text must not change."""
    description = (
        f"Preprocessing(height={preprocessing.height}, width={preprocessing.width}, "
        f"follow_retina={preprocessing.follow_retina}, "
        f"mean={preprocessing.mean}, std={preprocessing.std}"
        + (", keep_aspect=True)" if preprocessing.keep_aspect else ")")
    )
    digest = hashlib.sha256(description.encode())
    for example in examples:
        size = example.path.stat().st_size if example.path.exists() else None
        digest.update(ascii((example.path.name, size, example.label, example.split)).encode())
    return digest.hexdigest()


def _hash_modification_times(examples: list[Example]) -> str:
    """Not part of the fingerprint: moved data invalidates the cache, but not a checkpoint."""
    times = [get_file_signature(e.path)[-2:] for e in examples if e.path.exists()]
    return hashlib.sha256(ascii(times).encode()).hexdigest()


def _read_cache_key(path: Path) -> str | None:
    if not path.exists():
        return None
    with h5py.File(path) as file:
        return str(file.attrs["fingerprint"])


def _write_bscans(
    examples: list[Example],
    preprocessing: Preprocessing,
    file: h5py.File,
    reporter: ProgressReporter,
) -> None:
    def preprocess_example(example: Example) -> tuple[UInt8Array, InputTransform] | str:
        try:
            return preprocess_bscan(read_bscan(example), preprocessing)
        except InputError as error:
            return str(error)

    rois = np.zeros((len(examples), 4))
    errors = [""] * len(examples)
    results = parallel_map(preprocess_example, reporter.track(examples, "Decoding"), max_workers=8)
    for index, result in enumerate(results):
        if isinstance(result, str):
            errors[index] = result
            continue
        image, transform = result
        file.require_dataset("pictures", (len(examples), *image.shape), np.uint8)[index] = image
        rois[index] = *transform.roi.top, transform.roi.height
    file["bands"] = rois
    file["problems"] = errors
