"""Reader for TIFF, one B-scan per page, with the voxel size from OME or ImageJ metadata."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from octviewer.scans import header_fields
from octviewer.scans.errors import ScanError
from octviewer.scans.pixels import (
    MAX_FRAMES,
    MAX_PIXELS,
    apply_orientation,
    build_bscan,
    check_image_size,
)
from octviewer.scans.signatures import Format
from octviewer.scans.volume import BScan, ScanPattern, Volume

# Square pixels of 1 µm, or of a screen or print resolution, are a converter's default.
_PLACEHOLDERS_UM = (1, *(25_400 / dpi for dpi in (72, 96, 150, 200, 300, 600)))


def open_tiff(path: Path) -> list[Volume]:
    with TiffFile(path) as tiff:
        if len(tiff.pages) > MAX_FRAMES:
            raise ScanError(f"too many pages: {len(tiff.pages)}, and the limit is {MAX_FRAMES}")
        pages = [page for page in tiff.pages if isinstance(page, TiffPage) and not page.is_reduced]
        if not pages:
            raise ScanError("truncated or corrupt TIFF: it has no pages")
        is_truncated = _has_dangling_offset(tiff)
        imagej = tiff.imagej_metadata or {}
        if len(pages) == 1 < imagej.get("images", 1) and not is_truncated:
            raise ScanError(
                f"an ImageJ stack of {imagej['images']} slices in one page: save it in parts"
            )
        volume = _build_volume(path, pages, is_truncated=is_truncated)
        # Invalid metadata leaves the geometry unknown.
        with suppress(ElementTree.ParseError, ArithmeticError, LookupError, TypeError, ValueError):
            if tiff.ome_metadata:
                return _apply_ome_metadata(volume, pages, tiff.ome_metadata)
            if imagej:
                return [_apply_imagej_metadata(volume, pages[0], imagej)]
    return [volume]


def _build_volume(path: Path, pages: list[TiffPage], *, is_truncated: bool = False) -> Volume:
    offsets = [page.offset for page in pages]
    width, height = _get_first_valid_size(pages)

    def read_bscan(index: int) -> BScan:
        if index >= len(offsets):
            raise ScanError(f"truncated TIFF: the pages after page {len(offsets)} are missing")
        with TiffFile(path) as tiff:
            tiff.filehandle.seek(offsets[index])
            return _decode_page(TiffPage(tiff, index))

    return Volume(path, Format.TIFF, len(offsets) + is_truncated, width, height, read_bscan)


def _apply_ome_metadata(volume: Volume, pages: list[TiffPage], xml: str) -> list[Volume]:
    """Return a volume per OME image. The map annotations `eye` and `first` are also read."""
    root = ElementTree.fromstring(xml)
    images = root.findall("{*}Image/{*}Pixels")
    volumes = [volume]
    if len(images) > 1:
        counts = [int(pixels.attrib["SizeZ"]) * int(pixels.attrib["SizeT"]) for pixels in images]
        if sum(counts) != volume.bscan_count or min(counts) < 1:
            return volumes
        stops = np.cumsum(counts)
        spans = zip(stops - counts, stops, strict=True)
        volumes = [_build_volume(volume.path, pages[start:stop]) for start, stop in spans]
    annotations = {item.get("K"): item.text for item in root.iterfind(".//{*}M")}
    if len(images) == 1:
        volumes[0] = replace(
            volume,
            laterality=header_fields.parse_laterality(annotations.get("eye")),
            bottom_first={"top": False, "bottom": True}.get(annotations.get("first") or ""),
        )
    for index, pixels in enumerate(images):
        spacing_mm = [
            header_fields.convert_to_mm(
                float(pixels.get(f"PhysicalSize{axis}", 0)),
                pixels.get(f"PhysicalSize{axis}Unit", "µm"),
            )
            for axis in "XYZ"
        ]
        sizes = [int(pixels.get(f"Size{axis}", 1)) for axis in "ZT"]
        volumes[index] = _apply_spacing(volumes[index], spacing_mm, max(sizes))
    return volumes


def _apply_imagej_metadata(volume: Volume, page: TiffPage, metadata: dict[str, object]) -> Volume:
    """The resolution tags are in pixels per `unit`, and `spacing` is in `unit`."""
    unit = metadata.get("unit")
    resolutions = (page.tags.valueof(tag, (1, 0)) for tag in ("XResolution", "YResolution"))
    spacing = [denominator / numerator for numerator, denominator in resolutions]
    spacing.append(float(str(metadata.get("spacing", 0))))
    units = (str(metadata.get(key, unit)) for key in ("unit", "yunit", "zunit"))
    spacing_mm = list(map(header_fields.convert_to_mm, spacing, units))
    depth = int(str(metadata.get("slices", volume.bscan_count)))
    return _apply_spacing(volume, spacing_mm, depth)


def _apply_spacing(volume: Volume, spacing_mm: list[float | None], depth: int) -> Volume:
    """`spacing_mm` is along x, y and z. `depth` is the number of positions along z."""
    lateral_um, axial_um, slice_um = map(header_fields.parse_spacing_um, spacing_mm)
    if 1 < depth < volume.bscan_count:
        note = "the pages interleave several channels or time points"
        volume = replace(volume, pattern=ScanPattern.LINES, notes=(note,))
    if axial_um and axial_um == lateral_um and np.isclose(axial_um, _PLACEHOLDERS_UM, 1e-3).any():
        note = f"the file's pixel spacing ({axial_um:g} µm) is a placeholder"
        return replace(volume, notes=(*volume.notes, note))
    volume = replace(volume, axial_um=axial_um, lateral_um=lateral_um)
    if volume.bscan_count > 1 and slice_um not in (None, 1) and not volume.pattern:
        return replace(volume, slice_um=slice_um, pattern=ScanPattern.VOLUME)
    return volume


def _has_dangling_offset(tiff: TiffFile) -> bool:
    """The last page of a complete file links to offset 0. tifffile stops silently at any other."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize)


def _get_first_valid_size(pages: list[TiffPage]) -> tuple[int, int]:
    for page in pages:
        with suppress(ScanError):
            return _get_page_size(page)
    return _get_page_size(pages[0])


def _get_page_size(page: TiffPage) -> tuple[int, int]:
    sides = page.imagewidth, page.imagelength, page.tilewidth, page.tilelength, page.tiledepth
    if not all(isinstance(side, int) for side in sides) or math.prod(sides[2:]) > MAX_PIXELS:
        raise ScanError("corrupt TIFF: its header has invalid sizes")
    check_image_size(*sides[:2])
    return sides[:2]


def _decode_page(page: TiffPage) -> BScan:
    _get_page_size(page)
    if page.samplesperpixel > 4 or page.imagedepth > 1 or page.photometric == PHOTOMETRIC.SEPARATED:
        raise ScanError("the TIFF page is neither grayscale nor RGB")
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    if max(map(sum, segments)) > page.parent.filehandle.size:
        raise ScanError("truncated TIFF: the pixels end early")
    if sum(map(all, segments)) < math.prod(page.chunked):  # tifffile would fill them with zeros
        raise ScanError("corrupt TIFF: some of its strips or tiles are missing")
    samples = page.asarray(maxworkers=1)
    if page.axes.startswith("S"):
        samples = np.moveaxis(samples, 0, -1)
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        # The standard specifies a 16-bit palette, but some writers store 8 bits.
        palette = page.colormap >> (8 if page.colormap.max() > 255 else 0)
        samples = palette.astype(np.uint8).T[samples]
    elif page.photometric == PHOTOMETRIC.MINISWHITE and samples.dtype.kind == "u":
        samples = (2**page.bitspersample - 1) - samples
    elif page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.JPEG:
        samples = samples[..., 0]  # only the JPEG decoder converts to RGB
    return build_bscan(apply_orientation(samples, page.tags.valueof("Orientation", 1)))
