"""Reader for JPEG, PNG, BMP and WebP images, alone or as members of a multi-file volume."""

import re
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from octviewer.scans.errors import ScanError, check_readable, wrap_file_errors, wrap_read_errors
from octviewer.scans.pixels import apply_orientation, build_bscan, check_image_size
from octviewer.scans.signatures import IMAGE_FORMATS, Format, identify_format
from octviewer.scans.volume import BScan, Volume

# Image.open would warn of a large image before check_image_size can report its size.
_IMAGE_CLASSES: dict[Format, Callable[[Path], ImageFile]] = {
    Format.JPEG: JpegImageFile,
    Format.PNG: PngImageFile,
    Format.BMP: BmpImageFile,
    Format.WEBP: WebPImageFile,
}
_GRAY_OR_RGB_MODES = {"L", "RGB", "I", "I;16", "F"}
_HARMLESS_JPEG_WARNINGS = re.compile(
    r"\b[1-8] extraneous bytes|unknown JFIF|Invalid SOS parameters|subsampling"
)


def open_image(path: Path, format: Format) -> Volume:
    if format == Format.TIFF:
        from octviewer.scans.readers.tiff import open_tiff  # slow to import

        return max(open_tiff(path), key=lambda volume: volume.bscan_count)
    with _IMAGE_CLASSES[format](path) as image:
        width, height = image.size
        if getattr(image, "is_animated", False):
            raise ScanError(f"an animated {format}: save its frames as images or as a TIFF")
    check_image_size(width, height)
    return Volume(path, format, 1, width, height, lambda _: _decode_image(path, format))


def open_member_image(path: Path) -> Volume:
    """Open one image of a multi-file volume. Errors name the file."""
    with wrap_file_errors(path):
        check_readable(path)
        format = identify_format(path)
        if format is None or format not in IMAGE_FORMATS:
            raise ScanError("not a JPEG, PNG, BMP, WebP or TIFF image")
        with wrap_read_errors(format):
            return open_image(path, format)


def read_member_image(path: Path, expected_shape: tuple[int, int] | None = None) -> BScan:
    member = open_member_image(path)
    with wrap_file_errors(path), wrap_read_errors(member.format):
        bscan = member.read_bscan(0)
        if expected_shape and bscan.shape != expected_shape:
            height, width = bscan.shape
            raise ScanError(
                f"{width}×{height} pixels, in a volume of {expected_shape[1]}×{expected_shape[0]}"
            )
    return bscan


def decode_jpeg(data: bytes, image: Image.Image) -> np.ndarray:
    """Decode strictly. Pillow ignores libjpeg's warnings, and fills missing data with gray."""
    try:
        return simplejpeg.decode_jpeg(data, "GRAY" if image.mode == "L" else "RGB", strict=True)
    except ValueError as warning:
        if not _HARMLESS_JPEG_WARNINGS.search(str(warning)):
            raise
    return np.asarray(image.convert("RGB"))


def _decode_image(path: Path, format: Format) -> BScan:
    with _IMAGE_CLASSES[format](path) as image:
        check_image_size(*image.size)
        if format == Format.JPEG:
            samples = decode_jpeg(path.read_bytes(), image)
        elif format == Format.PNG and image.tile[0].args in ("RGB;16B", "RGBA;16B", "LA;16B"):
            samples = _decode_16_bit_color_png(path)
        elif image.mode in _GRAY_OR_RGB_MODES:
            samples = np.asarray(image)
        else:
            samples = np.asarray(image.convert("RGBA"))
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return build_bscan(apply_orientation(samples, orientation))


def _decode_16_bit_color_png(path: Path) -> np.ndarray:
    """Pillow keeps only the high byte, which reduces 12-bit data to 16 levels."""
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    samples = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    if samples is None:
        raise ScanError("truncated or corrupt PNG")
    return samples
