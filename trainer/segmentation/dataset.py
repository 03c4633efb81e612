"""Real B-scans as network inputs with partial labels."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from octviewer.core.arrays import UInt8Array
from octviewer.core.errors import InputError
from octviewer.core.parallel import parallel_map
from octviewer.preprocessing.crop import crop_bscan, find_crop_region
from octviewer.segmentation.classes import SegmentationClass
from octviewer.segmentation.preprocessing import flatten_bscan
from trainer.data.manifest import Example, read_bscan
from trainer.progress import ProgressReporter
from trainer.segmentation.recipe import SegmentationRecipe, parse_classes
from trainer.segmentation.sources import Source
from trainer.segmentation.targets import (
    ANY_DEPTH_CLASS,
    UNLABELED,
    Target,
    encode_classes,
    flatten_target,
)

_MAX_WORKERS = 8

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sample:
    group: str
    """Samples are balanced by group."""
    image: UInt8Array
    target: Target | int
    """For a B-scan without a mask, the bits that all of its pixels share."""

    @property
    def has_mask(self) -> bool:
        return not isinstance(self.target, int)


def load_samples(
    sources: Sequence[Source], split: str, recipe: SegmentationRecipe, reporter: ProgressReporter
) -> list[Sample]:
    """Unreadable examples are logged and omitted."""

    def load_sample(item: tuple[Source, Example]) -> Sample | None:
        source, example = item
        try:
            if source.has_masks:
                return _load_masked_sample(source, example, recipe)
            return _load_unmasked_sample(example, recipe)
        except InputError as error:
            log.warning("skipped %s: %s", example.path, error)
            return None

    items = [(source, e) for source in sources for e in source.examples if e.split == split]
    samples = parallel_map(load_sample, reporter.track(items, "Decoding"), max_workers=_MAX_WORKERS)
    return list(filter(None, samples))


def _load_masked_sample(source: Source, example: Example, recipe: SegmentationRecipe) -> Sample:
    image, mask = source.read_masked_image(example)
    bits = np.array([*map(encode_classes, source.classes.values()), UNLABELED], np.int16)
    crop = find_crop_region(image)
    network_input, roi = flatten_bscan(crop.extract(image))
    target = flatten_target(bits[mask[crop.slices]], roi)
    if tolerance_px := recipe.mask_tolerance_px.get(source.name):
        kernel = np.ones((2 * tolerance_px + 1,) * 2, np.uint8)
        for index in range(ANY_DEPTH_CLASS.bit_length()):
            target |= cv2.dilate(target & (1 << index), kernel).astype(np.int16)
    return Sample(source.name, network_input, target)


def _load_unmasked_sample(example: Example, recipe: SegmentationRecipe) -> Sample:
    absent = parse_classes(recipe.absent_classes.get(example.label, []))
    bits = encode_classes(member for member in SegmentationClass if member not in absent)
    network_input, _ = flatten_bscan(crop_bscan(read_bscan(example))[0])
    return Sample(f"{example.source} {example.label}", network_input, bits)
