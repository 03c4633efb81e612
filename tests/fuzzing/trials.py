"""Reading a corrupt file must return a valid result or raise InputError."""

import shutil
import tempfile
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random

import numpy as np

from octviewer.classification.bundle import load_classifier_bundle
from octviewer.core.errors import InputError
from octviewer.measurement.en_face import interpolate_en_face
from octviewer.phantom.presets import format_preset, load_preset, parse_preset
from octviewer.scans.discovery import find_scans
from octviewer.scans.geometry import calibrate_volume
from octviewer.scans.loading import open_scan
from octviewer.scans.pixels import MAX_FRAMES, MAX_PIXELS, MIN_SIDE
from tests.fuzzing.mutations import mutate_bytes, mutate_tokens, truncate
from tests.fuzzing.samples import SCANS, TEXT_HEADERS, TEXTS, VOLUME
from trainer.data.manifest import SPLITS, read_manifest
from trainer.recipe_files import load_recipe

KINDS = SCANS | TEXTS
MAX_BYTES = 100 * 2**20


class FuzzTarget:
    def __init__(self, kind, scratch):
        self._kind, self._scratch = kind, scratch
        (directory := scratch / kind).mkdir()
        self._sample = KINDS[kind](directory)
        self._expected = _READERS.get(kind, _read_scans)(self._sample)
        assert self._expected

    def run(self, seed):
        """Return whether the mutated file was readable. Raise if the reader has a defect."""
        rng = Random(f"{self._kind} {seed}")
        default_mutation = mutate_tokens if self._kind in (*TEXTS, *TEXT_HEADERS) else mutate_bytes
        mutation = rng.choice([truncate, mutate_bytes, mutate_tokens, *[default_mutation] * 5])
        # A new directory, since the readers cache by path and modification time.
        with tempfile.TemporaryDirectory(dir=self._scratch) as directory:
            shutil.copytree(self._sample.parent, directory, dirs_exist_ok=True)
            path = Path(directory, self._sample.name)
            path.write_bytes(mutation(self._sample.read_bytes(), rng))
            read = None
            with _forbid_warnings(), _allow_input_error():
                read = _READERS.get(self._kind, _read_scans)(path)
        for index, gray in read.items() if read and self._kind in SCANS else ():
            assert mutation is not truncate or np.array_equal(gray, self._expected[index]), (
                "filled in"
            )
        return bool(read)


@contextmanager
def _forbid_warnings():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        warnings.filterwarnings("ignore", module=r"pydicom\.")  # as the command line does
        yield
    assert not caught, f"{caught[0].filename}:{caught[0].lineno}: {caught[0].message}"


@contextmanager
def _allow_input_error():
    try:
        yield
    except InputError as error:
        cause = error
        while cause:
            assert not isinstance(cause, MemoryError), cause
            cause = cause.__cause__ or cause.__context__
        assert VOLUME.patient.family_name not in str(error)  # noqa: PT017


def _read_scans(path):
    """Return the image of each readable frame, by frame number."""
    list(find_scans([path.parent]))
    images = {}
    for volume in open_scan(path):
        _check_metadata(volume)
        for index in range(min(volume.bscan_count, 4)):
            with _allow_input_error():
                frame = volume.read_bscan(index)
                assert frame.values.ndim == 2
                assert np.isfinite(frame.to_float32()).all()
                images[volume.first_frame + index] = frame.to_uint8()
            with _allow_input_error():
                layers = volume.read_boundaries(index) if volume.read_boundaries else {}
                assert all(len(rows) == volume.width for rows in layers.values())
        with _allow_input_error():
            if volume.read_fundus:
                image = volume.read_fundus().image
                assert (image.ndim, image.dtype) == (2, np.uint8)
    return images


def _check_metadata(volume):
    assert 1 <= volume.bscan_count <= MAX_FRAMES
    assert (
        MIN_SIDE <= min(volume.width, volume.height) <= volume.width * volume.height <= MAX_PIXELS
    )
    assert all(size is None or 0.1 <= size <= 1000 for size in (volume.axial_um, volume.lateral_um))
    for per_bscan in (volume.scan_lines, volume.bscan_paths):
        assert per_bscan is None or len(per_bscan) == volume.bscan_count
    volume = calibrate_volume(volume, lateral_um=11, slice_um=120)
    if volume.scan_lines:
        assert np.isfinite(volume.scan_lines).all()
        with suppress(InputError):
            interpolate_en_face(np.ones((volume.bscan_count, 2)), volume.scan_lines)


def _read_labels(path):
    examples = read_manifest(path)
    assert all(item.label and item.split in SPLITS for item in examples)
    return examples


def _read_preset(path):
    phantom = load_preset(path)
    assert parse_preset(format_preset(phantom)) == phantom
    return phantom


def _read_card(path):
    card = load_classifier_bundle(path.parent).card
    assert all(card.labels.get_priority(label, unsure=False) >= 0 for label in card.labels.names)
    return card


_READERS = {
    "labels": _read_labels,
    "recipe": lambda path: load_recipe(str(path)),
    "preset": _read_preset,
    "card": _read_card,
}
