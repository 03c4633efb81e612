import cv2
import numpy as np
import pytest

from octviewer.preprocessing.crop import CropRegion, find_crop_region
from octviewer.preprocessing.masking import find_white_margins
from octviewer.preprocessing.transform import NotOctError, Preprocessing, preprocess_bscan
from octviewer.scans.pixels import build_bscan
from tests.support.synthetic_images import HEIGHT, RPE_ROW, WIDTH, draw_scanner_export

FLATTENING = Preprocessing(128, 352, follow_retina=True)


@pytest.mark.parametrize("footer", [0, 70, 255])
@pytest.mark.parametrize("fundus_first", [True, False])
@pytest.mark.parametrize("inverted", [True, False])
def test_find_crop_region_scanner_export_returns_bscan(
    synthetic_bscans, footer, fundus_first, inverted
):
    image = ~synthetic_bscans["oedema"] if inverted else synthetic_bscans["oedema"]
    crop = find_crop_region(draw_scanner_export(image, footer, fundus_first))
    assert crop == CropRegion(HEIGHT * fundus_first, 0, WIDTH, HEIGHT, inverted)


def test_find_crop_region_gradient_footer_and_small_fundus_are_excluded(synthetic_bscans):
    export = draw_scanner_export(synthetic_bscans["oedema"])[:, HEIGHT // 2 :]
    export[HEIGHT // 2 :, : HEIGHT // 2] = 0
    export[HEIGHT:] = np.linspace(60, 120, 100)[:, None]
    assert find_crop_region(export) == CropRegion(HEIGHT // 2, 0, WIDTH, HEIGHT)


def test_find_crop_region_marker_line_keeps_whole_image(synthetic_bscans):
    image = synthetic_bscans["healthy"].copy()
    image[:, 400:402] = 255
    assert find_crop_region(image) == CropRegion(0, 0, WIDTH, HEIGHT)


def test_find_white_margins_includes_wedge_and_excludes_saturated_layer(synthetic_bscans):
    image = synthetic_bscans["healthy"].copy()
    image[np.add.outer(np.arange(HEIGHT), np.arange(WIDTH) // 10) < 60] = 255
    image[RPE_ROW - 8 : RPE_ROW] = 255
    margins = find_white_margins(image)
    assert margins[:30, :250].all()
    assert not margins[100:].any()


@pytest.mark.parametrize("preprocessing", [FLATTENING, Preprocessing()])
@pytest.mark.parametrize("stride", [4, 16])
def test_to_image_coordinates_marked_pixel_round_trips(synthetic_bscans, preprocessing, stride):
    """Maps the input's pixel coordinates to the image, and reads them at a marked pixel."""
    export = draw_scanner_export(synthetic_bscans["healthy"] // 2)
    spot_x, spot_y = HEIGHT + 150, RPE_ROW - 50
    cv2.circle(export, (spot_x, spot_y), 8, 255, -1)
    image, transform = preprocess_bscan(build_bscan(export), preprocessing)
    model_input = cv2.blur(preprocessing.sample_input(image, transform.roi), (3, 3))
    _, components, stats, centroids = cv2.connectedComponentsWithStats(
        (model_input >= 250).view(np.uint8)
    )
    spot = centroids[1 + stats[1:, cv2.CC_STAT_HEIGHT].argmax()][::-1]
    for coordinates, expected in zip(
        np.indices(components.shape)[:, ::stride, ::stride], spot, strict=True
    ):
        mapped = transform.to_image_coordinates(coordinates.astype(np.float32), export.shape)
        assert mapped[spot_y, spot_x] == pytest.approx(expected, abs=0.75)
        assert np.isnan(mapped[:, :HEIGHT]).all()
        assert np.isnan(mapped[HEIGHT:]).all()


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (np.zeros((99, 99), np.uint8), "blank"),
        (np.full((99, 99), 255, np.uint8), "blank"),
        (np.tile(np.uint8([200, 90, 30]), (99, 99, 1)), "color"),
    ],
)
def test_preprocess_bscan_blank_or_color_image_raises(samples, cause):
    with pytest.raises(NotOctError, match=cause):
        preprocess_bscan(build_bscan(samples), FLATTENING)


def test_preprocessing_repr_matches_released_checkpoints():
    assert repr(Preprocessing()) == (
        "Preprocessing(height=224, width=224, follow_retina=False, mean=0.2009, std=0.2229,"
        " keep_aspect=False)"
    )
