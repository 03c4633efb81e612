import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from octviewer.scans.errors import ScanError
from octviewer.scans.loading import open_volume

GRAY = np.random.default_rng(0).integers(0, 256, (70, 90), np.uint8)
RGB = np.dstack([GRAY] * 3)
TWELVE_BIT = np.rint(GRAY * (4095 / 255)).astype(np.uint16)


def make_pillow_writer(samples, format, mode=None, **options):
    return lambda path: Image.fromarray(samples).convert(mode).save(path, format, **options)


def make_tiff_writer(samples, **options):
    return lambda path: tifffile.imwrite(path, samples, **options)


def make_palette_writer(format):
    def write(path):
        image = Image.fromarray(255 - GRAY).convert("P")
        image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
        image.save(path, format)

    return write


WRITERS = {
    "png": make_pillow_writer(GRAY, "PNG"),
    "bmp": make_pillow_writer(GRAY, "BMP"),
    "webp": make_pillow_writer(GRAY, "WEBP", lossless=True),
    "rgb": make_pillow_writer(RGB, "PNG"),
    "rgba": make_pillow_writer(RGB, "PNG", "RGBA"),
    "gray and alpha": make_pillow_writer(GRAY, "PNG", "LA"),
    "palette png": make_palette_writer("PNG"),
    "palette tiff": make_palette_writer("TIFF"),
    "12-bit png": make_pillow_writer(TWELVE_BIT, "PNG"),
    "16-bit png": make_pillow_writer(GRAY * np.uint16(257), "PNG"),
    "12-bit color png": lambda path: cv2.imencode(".png", np.dstack([TWELVE_BIT] * 3))[1].tofile(
        path
    ),
    "lzw tiff": make_tiff_writer(RGB, compression="lzw"),
    "planar tiff": make_tiff_writer(
        np.stack([GRAY] * 3), photometric="rgb", planarconfig="separate"
    ),
    "big-endian tiff": make_tiff_writer(TWELVE_BIT, byteorder=">"),
    "bigtiff": make_tiff_writer(GRAY, bigtiff=True),
    "white is zero": make_tiff_writer(255 - GRAY, photometric="miniswhite"),
    "float to 1": make_tiff_writer(GRAY / 255),
    "float to 255": make_tiff_writer(GRAY.astype(np.float32)),
    "15-bit": make_tiff_writer(np.rint(GRAY * (32767 / 255)).astype(np.int16)),
    "ycbcr tiff": make_pillow_writer(GRAY, "TIFF", "YCbCr"),
    "signed": make_tiff_writer(GRAY.astype(np.int16) * 4 - 500),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_open_image_any_encoding_gives_same_pixels(tmp_path, write):
    write(path := tmp_path / "眼 é.JPG")
    volume = open_volume(path)
    assert volume.bscan_count == 1
    np.testing.assert_array_equal(volume.read_bscan(0).to_uint8(), GRAY)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    {
        2: GRAY[:, ::-1],
        3: GRAY[::-1, ::-1],
        4: GRAY[::-1],
        5: GRAY.T,
        6: GRAY.T[::-1],
        7: GRAY.T[::-1, ::-1],
        8: GRAY.T[:, ::-1],
    }.items(),
)
def test_open_image_exif_orientation_is_applied(tmp_path, format, orientation, stored):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(stored).save(tmp_path / "a", format, exif=exif)
    np.testing.assert_array_equal(open_volume(tmp_path / "a").read_bscan(0).values, GRAY)


def test_open_tiff_invalid_floats_become_black(tmp_path):
    samples = (GRAY / 255).astype(np.float32)
    samples[0, :3] = np.nan, np.inf, np.finfo(np.float32).max
    tifffile.imwrite(tmp_path / "a.tif", samples)
    gray = open_volume(tmp_path / "a.tif").read_bscan(0).to_uint8()
    assert not gray[0, :3].any()
    np.testing.assert_array_equal(gray[1:], GRAY[1:])


@pytest.mark.parametrize(("white", "outlier"), [(1, 1.02), (4095, 65535)])
def test_open_tiff_outlier_pixel_keeps_white_level(tmp_path, white, outlier):
    samples = np.tile(GRAY, (4, 4)) * np.float32(white / 255)
    samples[0, 0] = outlier
    tifffile.imwrite(tmp_path / "a.tif", samples)
    assert open_volume(tmp_path / "a.tif").read_bscan(0).white_level == white


def test_open_jpeg_corrupt_rejected_and_padded_accepted(tmp_path):
    Image.fromarray(RGB).save(path := tmp_path / "a.jpg")
    complete, clean = path.read_bytes(), open_volume(path).read_bscan(0).values
    for corrupt in (
        complete[:2000] + complete[-2:],
        complete[:1500] + bytes(800) + complete[2300:],
    ):
        path.write_bytes(corrupt)
        with pytest.raises(ScanError, match="corrupt JPEG"):
            open_volume(path).read_bscan(0)
    path.write_bytes(complete.replace(b"\xff\xda", b"\0\0\xff\xda", 1) + b"trailer")
    np.testing.assert_array_equal(open_volume(path).read_bscan(0).values, clean)


def test_open_image_unindexed_frames_are_rejected(tmp_path):
    Image.fromarray(GRAY).save(tmp_path / "a.png", append_images=[Image.fromarray(~GRAY)])
    tifffile.imwrite(tmp_path / "a.tif", np.stack([GRAY] * 6), imagej=True, truncate=True)
    for name, cause in (("a.png", "animated"), ("a.tif", "6 slices")):
        with pytest.raises(ScanError, match=cause):
            open_volume(tmp_path / name)


def test_open_tiff_truncated_reports_missing_pages(tmp_path):
    pages = [Image.fromarray(np.roll(GRAY, shift)) for shift in range(4)]
    pages[0].save(path := tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    assert open_volume(path).bscan_count == 4
    np.testing.assert_array_equal(open_volume(path).read_bscan(3).values, pages[3])

    path.write_bytes(path.read_bytes()[: int(1.6 * GRAY.size)])
    volume = open_volume(path)
    np.testing.assert_array_equal(volume.read_bscan(0).values, GRAY)
    with pytest.raises(ScanError, match="pixels end early"):
        volume.read_bscan(1)
    with pytest.raises(ScanError, match="pages after page 2 are missing"):
        volume.read_bscan(2)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "TIFF"])
@pytest.mark.parametrize("length", [30, 2000])
def test_open_image_truncated_reports_cause(tmp_path, format, length):
    Image.fromarray(GRAY).save(path := tmp_path / "a", format)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ScanError, match="truncated"):
        open_volume(path).read_bscan(0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"BMI,age\n" * 9, "not a JPEG"), (b"HSF-OCT-103", "unexpected end")],
)
def test_open_image_other_content_reports_cause(tmp_path, content, cause):
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(ScanError, match=cause):
        open_volume(tmp_path / "a.png")


@pytest.mark.parametrize(("side", "cause"), [(1, "too small: 1×1"), (60_000, "too large: 60000×")])
def test_open_image_invalid_size_rejected_from_header(tmp_path, side, cause):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    chunk = struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunk + b"\0\0\0\0IDAT")
    with pytest.raises(ScanError, match=cause):
        open_volume(tmp_path / "a.png")
