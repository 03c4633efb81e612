import cv2
import numpy as np
import pytest
from PIL import Image

from octviewer.scans.loading import read_frame
from octviewer.scans.pixels import build_bscan


def apply_jet(image):
    return cv2.applyColorMap(image, cv2.COLORMAP_JET)[..., ::-1]


def apply_scanner_map(image):
    """Black, blue, green, yellow, red and white."""
    channels = [0, 0, 0, 1, 1, 1], [0, 0, 1, 1, 0, 1], [0, 1, 0, 0, 0, 1]
    levels = np.linspace(0, 255, 6)
    return np.dstack([255 * np.interp(image, levels, values) for values in channels]).astype("u1")


@pytest.mark.parametrize("apply_map", [apply_jet, apply_scanner_map])
@pytest.mark.parametrize(("name", "tolerance"), [("a.png", 2), ("a.jpg", 8)])
def test_read_frame_false_color_recovers_intensity(
    tmp_path, layered_bscans, apply_map, name, tolerance
):
    Image.fromarray(apply_map(layered_bscans[2])).save(tmp_path / name)
    bscan = read_frame(tmp_path / name)
    assert bscan.color_mask is None
    assert np.abs(bscan.to_uint8() - layered_bscans[2].astype(int)).mean() < tolerance


def test_build_bscan_gray_fundus_beside_false_color_is_kept(layered_bscans):
    fundus = np.full((80, 80, 3), 120, np.uint8)
    image = build_bscan(np.hstack([fundus, apply_jet(layered_bscans[2])])).to_uint8()
    assert (image[:, :80] == 120).all()
    np.testing.assert_allclose(image[:, 80:], layered_bscans[2], atol=1)


def test_build_bscan_other_color_images_are_not_inverted(layered_bscans):
    gray = np.dstack([layered_bscans[2]] * 3)
    y, x = np.mgrid[-1:1:96j, -1:1:96j]
    annotated = gray.copy()
    annotated[20:24], annotated[40:44] = (255, 0, 0), (0, 255, 0)
    images = {
        "thickness map": apply_jet((255 * np.exp(-3 * (x**2 + y**2))).astype(np.uint8)),
        "reversed color map": apply_jet(~layered_bscans[2]),
        "heatmap overlay": gray // 2 + apply_jet(layered_bscans[2]) // 2,
        "boundary lines": annotated,
    }
    assert [name for name, rgb in images.items() if build_bscan(rgb).color_mask is None] == []
