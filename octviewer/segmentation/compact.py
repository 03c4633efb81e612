"""A segmentation in the network's coordinates, small enough for the cache."""

import zlib
from typing import Self

import cv2
import numpy as np
from msgspec import Struct

from octviewer.core.arrays import BoolArray, Float32Array
from octviewer.preprocessing.crop import CropRegion
from octviewer.preprocessing.retina import RetinaRoi
from octviewer.segmentation.classes import BOUNDARY_CLASSES, SegmentationClass
from octviewer.segmentation.preprocessing import INPUT_SHAPE
from octviewer.segmentation.result import BScanSegmentation

ILM, OS_TIPS, RPE_TOP, RPE_BOTTOM, BM = (
    list(BOUNDARY_CLASSES).index(name) for name in ("ILM", "OS_TIPS", "RPE_TOP", "RPE_BOTTOM", "BM")
)
"""Row indices in the network's `boundaries` output."""
_STEPS_PER_ROW = 32
_STEPS_PER_LOGIT = 4
_MAX_LOGIT = 4
"""Only the zero crossing matters, and clipped logits compress well."""


class InputRegion(Struct, frozen=True, array_like=True):
    """The position of the network's input in the original image."""

    image_shape: tuple[int, int]
    crop: CropRegion
    roi: RetinaRoi

    @property
    def row_height(self) -> float:
        """Of one input row, in rows of the image."""
        return self.roi.height * self.crop.height / INPUT_SHAPE[0]

    def get_top(self, column_count: int) -> Float32Array:
        """Return the input's top edge in the cropped image, at evenly spaced columns."""
        x = (np.arange(column_count) + 0.5) / column_count
        return (self.roi.get_top(x) * self.crop.height).astype(np.float32)


class CompactSegmentation(Struct, frozen=True, array_like=True):
    """Every result passes through this form, so a cached one equals a computed one."""

    region: InputRegion
    is_valid: bytes
    boundary_steps: bytes
    irf_logits: bytes
    shrm_logits: bytes

    @classmethod
    def from_arrays(
        cls,
        region: InputRegion,
        is_valid: BoolArray,
        boundaries: Float32Array,
        irf_logits: Float32Array | None,
        shrm_logits: Float32Array | None,
    ) -> Self:
        """A positive logit marks its class. None stands for logits that are all negative."""
        steps = np.diff(np.rint(boundaries * _STEPS_PER_ROW), prepend=0).astype("<i2")
        return cls(
            region,
            np.packbits(is_valid).tobytes(),
            zlib.compress(steps.tobytes(), 1),
            _encode_logits(irf_logits),
            _encode_logits(shrm_logits),
        )

    def expand(self) -> BScanSegmentation:
        """Return the segmentation in the coordinates of the original image."""
        crop = self.region.crop
        result = BScanSegmentation.create_empty(self.region.image_shape)
        columns = (np.arange(crop.width, dtype=np.float32) + 0.5) * (INPUT_SHAPE[1] / crop.width)
        is_valid = np.unpackbits(np.frombuffer(self.is_valid, np.uint8))[columns.astype(np.intp)]
        if not is_valid.any():
            return result
        steps = np.frombuffer(zlib.decompress(self.boundary_steps), "<i2")
        boundaries = steps.reshape(len(BOUNDARY_CLASSES), -1).cumsum(axis=1, dtype=np.float32)
        resized = cv2.resize(boundaries / _STEPS_PER_ROW, (crop.width, len(boundaries)))
        input_top = self.region.get_top(crop.width)
        rows = np.clip(input_top + self.region.row_height * resized, 0, crop.height)
        rows[:, is_valid == 0] = np.nan
        for name, positions in zip(BOUNDARY_CLASSES, rows, strict=True):
            result.boundaries[name][crop.slices[1]] = positions + crop.top

        first, last = int(np.nanmin(rows[ILM])), int(np.nanmax(rows[BM])) + 1
        lesions = result.lesions[crop.slices][first:last]
        y = np.arange(first, first + len(lesions), dtype=np.float32)[:, None] + 0.5

        def find_pixels(top: int, bottom: int) -> BoolArray:
            return (rows[top] <= y) & (y < rows[bottom])

        def find_positive_pixels(encoded: bytes) -> BoolArray:
            logits = np.frombuffer(zlib.decompress(encoded), np.int8).reshape(INPUT_SHAPE)
            sampled = cv2.remap(
                logits.astype(np.float32),
                np.tile(columns - 0.5, (len(y), 1)),
                (y - input_top) / self.region.row_height - 0.5,
                cv2.INTER_LINEAR,
                borderMode=cv2.BORDER_REPLICATE,
            )
            return np.asarray(sampled > 0)

        lesions[find_pixels(RPE_BOTTOM, BM)] = SegmentationClass.PED
        is_subretinal = find_pixels(OS_TIPS, RPE_TOP)
        lesions[is_subretinal] = SegmentationClass.SRF
        if self.shrm_logits:
            lesions[is_subretinal & find_positive_pixels(self.shrm_logits)] = SegmentationClass.SHRM
        if self.irf_logits:
            is_irf = find_pixels(ILM, OS_TIPS) & find_positive_pixels(self.irf_logits)
            lesions[is_irf] = SegmentationClass.IRF
        return result


def _encode_logits(logits: Float32Array | None) -> bytes:
    if logits is None:
        return b""
    steps = np.rint(np.clip(logits, -_MAX_LOGIT, _MAX_LOGIT) * _STEPS_PER_LOGIT)
    return zlib.compress(steps.astype(np.int8).tobytes(), 1)
