"""Speckle and attenuation maps of a B-scan, in image coordinates. NaN marks unmeasured pixels."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import cv2
import numpy as np

from octviewer.core.arrays import BoolArray, Float32Array, UInt8Array
from octviewer.physics.attenuation import estimate_attenuation_per_pixel, to_per_mm
from octviewer.physics.intensity import estimate_noise_floor, to_linear
from octviewer.physics.intensity_model import DisplayTransform, IntensityModel
from octviewer.physics.speckle import (
    compute_speckle_contrast,
    estimate_speckle_size,
    smooth_within_mask,
)
from octviewer.preprocessing.crop import CropRegion
from octviewer.preprocessing.masking import extract_image_and_mask
from octviewer.scans.volume import BScan, Volume
from octviewer.segmentation.classes import BOUNDARY_CLASSES, UNKNOWN, SegmentationClass
from octviewer.segmentation.result import BScanSegmentation

MAX_UNTILED_PIXELS = 2048 * 2048
"""A larger image is processed in tiles, since the estimators need up to 100 bytes per pixel."""
_TILE_PIXELS = 1024 * 1024
_ATTENUATION_OVERLAP = 50
"""Exceeds the combined radius of the estimator's filters."""
_ATTENUATION_WINDOW = (7, 1)
_CHOROID_DEPTH = 0.6
"""The maps end this far below BM, as a fraction of the retina's lower quartile of thickness."""
_GUIDE_BOUNDARIES = {
    **{
        member: (name, below)
        for (name, member), below in zip(
            BOUNDARY_CLASSES.items(), list(BOUNDARY_CLASSES)[1:], strict=False
        )
    },
    SegmentationClass.SHRM: ("OS_TIPS", "RPE_TOP"),
    SegmentationClass.CHOROID: ("BM", "BM"),
    SegmentationClass.IRF: ("ILM", "OS_TIPS"),
}
"""Each class is flattened along the midline of these two boundaries."""


def apply_file_metadata(model: IntensityModel, bscan: BScan, volume: Volume) -> IntensityModel:
    """If the file specifies an intensity scale or axial spacing, it overrides that of `model`."""
    transforms = {"linear": DisplayTransform.LINEAR, "heyex": DisplayTransform.HEYEX}
    return replace(
        model,
        transform=transforms[bscan.intensity_scale] if bscan.intensity_scale else model.transform,
        axial_um=volume.axial_um or model.axial_um,
        from_file=bscan.intensity_scale is not None,
    )


class PhysicsMaps:
    """The maps cover the segmented retina and the choroid. No window crosses a boundary."""

    def __init__(
        self,
        bscan: BScan,
        crop: CropRegion,
        intensity_model: IntensityModel,
        segmentation: BScanSegmentation,
    ) -> None:
        self.intensity_model = intensity_model
        self._shape = bscan.shape
        self._crop = crop
        self._segmentation = segmentation
        self._intensity, self._valid = _extract_intensity(bscan, crop, intensity_model)
        self._noise_floor = estimate_noise_floor(self._intensity, self._valid)
        self._intensity[~self._valid] = self._noise_floor

    @cached_property
    def attenuation(self) -> Float32Array:
        smooth = partial(smooth_within_mask, window=_ATTENUATION_WINDOW)
        intensity = self._estimate_by_class(smooth)[self._crop.slices]
        is_excluded = np.isnan(intensity)
        np.copyto(intensity, cv2.blur(self._intensity, (5, 1)), where=is_excluded)
        # Little signal remains below a large cyst, which would otherwise leave a hole in the map.
        is_above_rpe = np.arange(len(intensity))[:, None] < self._get_rows("RPE_TOP")
        values = self._estimate_attenuation(intensity, is_above_rpe)
        values[self._crop.slices][is_excluded] = np.nan
        return values

    @cached_property
    def pixel_attenuation(self) -> Float32Array:
        """A faster estimate for the whole B-scan, which ignores the segmentation."""
        return self._estimate_attenuation(cv2.blur(self._intensity, (5, 1)))

    @cached_property
    def speckle(self) -> Float32Array:
        # The inner plexiform layer is thick, homogeneous and well above the noise floor.
        strips = self._iter_strips([SegmentationClass.GCL_IPL])
        lag = next((estimate_speckle_size(self._intensity[i], mask) for i, mask in strips), 3)
        return self._estimate_by_class(partial(compute_speckle_contrast, lag=lag))

    def compute_layer_means(self, values: Float32Array) -> dict[str, float]:
        """Return the mean of a map by class name, for the classes in which it has values.

        The first and last row of a class are left out, since the axial PSF mixes in the next one.
        """
        cropped = values[self._crop.slices]
        is_measured = np.isfinite(cropped)
        is_inside = self._classes[1:] == self._classes[:-1]
        is_measured[1:] &= is_inside
        is_measured[:-1] &= is_inside
        classes = self._classes[is_measured]
        counts = np.bincount(classes, minlength=UNKNOWN)
        sums = np.bincount(classes, cropped[is_measured], minlength=UNKNOWN)
        return {
            member.name: float(sums[member] / counts[member])
            for member in SegmentationClass
            if counts[member]
        }

    @cached_property
    def _classes(self) -> UInt8Array:
        """The class map of the cropped image, with UNKNOWN for the pixels that are not measured."""
        classes = self._segmentation.to_class_map()[self._crop.slices]
        ilm, bm = self._get_rows("ILM"), self._get_rows("BM")
        if np.isfinite(bm - ilm).any():
            bottom = bm + _CHOROID_DEPTH * np.nanquantile(bm - ilm, 0.25)
            classes[np.arange(len(classes), dtype=np.float32)[:, None] > bottom] = UNKNOWN
        classes[~self._valid] = UNKNOWN
        return classes

    def _get_rows(self, boundary: str) -> Float32Array:
        return self._segmentation.boundaries[boundary][self._crop.slices[1]] - self._crop.top

    def _estimate_attenuation(
        self, intensity: np.ndarray, required: BoolArray | None = None
    ) -> Float32Array:
        values = np.full(self._shape, np.nan, np.float32)
        cropped = values[self._crop.slices]
        height, width = cropped.shape
        tile_width = width
        if cropped.size > MAX_UNTILED_PIXELS:
            tile_width = max(_TILE_PIXELS // height, _ATTENUATION_OVERLAP)
        for left in range(0, width, tile_width):
            start, right = max(left - _ATTENUATION_OVERLAP, 0), left + tile_width
            tile = np.s_[:, start : right + _ATTENUATION_OVERLAP]
            mask = None if required is None else required[tile]
            mu = estimate_attenuation_per_pixel(intensity[tile], self._noise_floor, mask)
            cropped[:, left:right] = mu[:, left - start : right - start]
        cropped[~self._valid] = np.nan
        axial_um = self.intensity_model.axial_um
        return to_per_mm(values, axial_um) if axial_um else values

    def _estimate_by_class(
        self, estimate: Callable[[Float32Array, BoolArray], Float32Array]
    ) -> Float32Array:
        values = np.full(self._shape, np.nan, np.float32)
        for (rows, columns), mask in self._iter_strips(_GUIDE_BOUNDARIES):
            estimated = estimate(self._intensity[rows, columns], mask)
            values[self._crop.slices][rows[mask], columns[mask]] = estimated[mask]
        return values

    def _iter_strips(
        self, members: Iterable[SegmentationClass]
    ) -> Iterator[tuple[tuple[np.ndarray, np.ndarray], BoolArray]]:
        """Yield the pixel indices that flatten each class that is present, and its mask there.

        Columns are shifted by whole rows, since interpolation would lower the speckle contrast.
        """
        height, width = self._classes.shape
        for member in members:
            points = cv2.findNonZero((self._classes == member.value).view(np.uint8))
            top, bottom = map(self._get_rows, _GUIDE_BOUNDARIES[member])
            known = np.flatnonzero(np.isfinite(top + bottom))
            if points is None or not known.size:
                continue
            x, y = points.reshape(-1, 2).T
            midline = np.interp(np.arange(width), known, (top + bottom)[known] / 2)
            shifts = np.rint(cv2.blur(midline[None], (9, 1))[0]).astype(np.int32)
            offsets = y - shifts[x]
            columns = np.arange(x.min(), x.max() + 1, dtype=np.int32)
            # The margin is for gradients at the edge of the class.
            rows = np.arange(offsets.min() - 3, offsets.max() + 4, dtype=np.int32)[:, None]
            rows = rows + shifts[columns]
            is_inside = (rows >= 0) & (rows < height)
            indices = np.clip(rows, 0, height - 1), np.broadcast_to(columns, rows.shape)
            yield indices, is_inside & (self._classes[indices] == member.value)


def _extract_intensity(
    bscan: BScan, crop: CropRegion, intensity_model: IntensityModel
) -> tuple[Float32Array, BoolArray]:
    image, valid = extract_image_and_mask(bscan, crop)
    if bscan.intensity_scale == "linear":  # `image` is only a display transform of the values
        return bscan.values[crop.slices].astype(np.float32), valid
    return to_linear(image, intensity_model), valid
