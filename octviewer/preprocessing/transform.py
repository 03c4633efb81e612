"""The transform from a B-scan to the network's input, and its inverse."""

import math
from dataclasses import dataclass
from typing import Annotated

import cv2
import numpy as np
from msgspec import Meta, Struct

from octviewer.core.arrays import Float32Array, UInt8Array
from octviewer.core.errors import InputError
from octviewer.preprocessing.crop import CropRegion, find_crop_region
from octviewer.preprocessing.retina import (
    WORKING_SIZE,
    RetinaRoi,
    find_retina_roi,
    flatten_retina,
    normalize_intensity,
    resample,
)
from octviewer.scans.volume import BScan, ScanPattern, Volume

InputSize = Annotated[int, Meta(ge=32, le=1024)]
_REJECTED_PATTERNS = {
    ScanPattern.CIRCLE: "a circle scan around the optic disc, not a macular B-scan",
    ScanPattern.DISC: "an optic disc scan, not a macular B-scan",
}


class NotOctError(InputError):
    """The image is readable, but is not a macular B-scan."""


def check_scan_pattern(volume: Volume) -> None:
    """Raise NotOctError if the file's header specifies a pattern that is not macular."""
    if volume.pattern in _REJECTED_PATTERNS:
        raise NotOctError(_REJECTED_PATTERNS[volume.pattern])


class Preprocessing(Struct, frozen=True, forbid_unknown_fields=True):
    """The defaults are the PhysioSpeck-Net paper's.

    Checkpoints store a hash of the repr, so the class name, fields and field order are fixed.
    """

    height: Annotated[InputSize, Meta(description="The network's input height, in pixels.")] = 224
    width: Annotated[InputSize, Meta(description="The network's input width, in pixels.")] = 224
    follow_retina: Annotated[
        bool,
        Meta(description="Normalize the intensity and flatten the retina, instead of resizing."),
    ] = False
    mean: Annotated[float, Meta(description="Subtracted from the intensity (0 to 1).")] = 0.2009
    std: Annotated[float, Meta(gt=0, description="Divides the centered intensity.")] = 0.2229
    keep_aspect: Annotated[
        bool, Meta(description="Pad the B-scan with black instead of stretching it.")
    ] = False

    def __post_init__(self) -> None:
        if self.follow_retina and self.keep_aspect:
            raise ValueError("follow_retina and keep_aspect exclude each other")

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    def normalize(self, images: UInt8Array) -> Float32Array:
        """Adds the channel axis: ... × rows × columns becomes ... × 1 × rows × columns."""
        intensity = images[..., None, :, :] / np.float32(255)
        return np.asarray((intensity - self.mean) / self.std, np.float32)

    def sample_input(self, image: UInt8Array, roi: RetinaRoi) -> UInt8Array:
        return flatten_retina(image, roi, (np.arange(self.width) + 0.5) / self.width, self.height)


@dataclass(frozen=True)
class InputTransform:
    """The position of the network's input in the original image."""

    image_shape: tuple[int, int]
    crop: CropRegion
    roi: RetinaRoi
    input_shape: tuple[int, int]
    padding: tuple[float, float] = (0, 0)
    """The vertical and horizontal padding on each side of the B-scan, in input pixels."""

    def to_image_coordinates(
        self, feature_map: Float32Array, shape: tuple[int, int], outside: float = np.nan
    ) -> Float32Array:
        """Resample `feature_map` to an array of `shape` that spans the original image.

        Element i of a stride-s map is centered on input pixel s·i. Resizing the map instead would
        shift it down by half a stride, which is the thickness of several retinal layers.
        """
        y, x = ((np.arange(count, dtype=np.float32) + 0.5) / count for count in shape)
        x = (x * self.image_shape[1] - self.crop.left) / self.crop.width
        y = (y * self.image_shape[0] - self.crop.top) / self.crop.height
        depth = (y[:, None] - self.roi.get_top(x).astype(np.float32)) / self.roi.height
        row = self._to_map_coordinate(depth, 0, feature_map.shape[0])
        column = np.broadcast_to(self._to_map_coordinate(x, 1, feature_map.shape[1]), shape)
        resampled = cv2.remap(
            feature_map.astype(np.float32),
            np.ascontiguousarray(column),
            row,
            cv2.INTER_LINEAR,
            borderMode=cv2.BORDER_REPLICATE,
        )
        inside = (abs(depth - 0.5) <= 0.5) & (abs(x - 0.5) <= 0.5) & (abs(y - 0.5) <= 0.5)[:, None]
        return np.where(inside, resampled, np.float32(outside))

    def _to_map_coordinate(self, fraction: Float32Array, axis: int, map_size: int) -> Float32Array:
        size = self.input_shape[axis]
        padding = self.padding[axis]
        stride = 2 ** round(math.log2(size / map_size))
        return np.asarray((padding + fraction * (size - 2 * padding) - 0.5) / stride, np.float32)


def preprocess_bscan(bscan: BScan, settings: Preprocessing) -> tuple[UInt8Array, InputTransform]:
    """The cropped and resampled image for `settings.sample_input`, and its transform."""
    original = bscan.to_uint8()
    crop = find_crop_region(original)
    if bscan.color_mask is not None and bscan.color_mask[crop.slices][::4, ::4].mean() > 0.25:
        raise NotOctError("a color image, not a grayscale B-scan")
    height, width = settings.shape
    pad_y = pad_x = 0
    if settings.keep_aspect:
        scale = min(height / crop.height, width / crop.width)
        pad_y = int(height - max(scale * crop.height, 2)) // 2
        pad_x = int(width - max(scale * crop.width, 2)) // 2
    size = WORKING_SIZE if settings.follow_retina else (width - 2 * pad_x, height - 2 * pad_y)
    image = crop.to_bright_tissue(resample(original[crop.slices], size))
    if image.std() < 1:
        raise NotOctError("blank image")
    if settings.follow_retina:
        image = normalize_intensity(image)
        return image, InputTransform(bscan.shape, crop, find_retina_roi(image), settings.shape)
    padded = np.pad(image, ((pad_y, pad_y), (pad_x, pad_x)))
    return padded, InputTransform(bscan.shape, crop, RetinaRoi(), settings.shape, (pad_y, pad_x))
