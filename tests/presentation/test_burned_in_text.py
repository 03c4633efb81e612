import numpy as np
import pytest
from PIL import Image

from octviewer.presentation.burned_in_text import find_text_free_retina, mask_burned_in_text
from octviewer.scans.loading import open_volume
from octviewer.scans.pixels import build_bscan
from octviewer.segmentation.classical.segmenter import find_boundaries
from tests.support.annotations import draw_name
from tests.support.synthetic_images import RPE_ROW, draw_bscan, draw_scanner_export

BSCAN = draw_bscan(1)


@pytest.mark.parametrize("font_scale", [0.5, 1.6])
@pytest.mark.parametrize(
    ("baseline", "intensity"),
    [(50, 255), (50, 90), (RPE_ROW - 99, 140), (RPE_ROW - 20, 255), (RPE_ROW + 30, 255), (480, 90)],
)
def test_mask_text_at_any_depth_is_removed(baseline, intensity, font_scale):
    image, text = draw_name(BSCAN, baseline, font_scale, intensity)
    assert np.mean(mask_burned_in_text(image)[text] > 0) < 0.03


def test_mask_text_in_vitreous_keeps_retina_unchanged():
    boundaries = find_boundaries(BSCAN)
    rows = np.arange(len(BSCAN))[:, None]
    retina = (rows > boundaries.ilm) & (rows < boundaries.bm)
    masked = mask_burned_in_text(draw_name(BSCAN, 50)[0])
    assert np.mean(masked[retina] == BSCAN[retina]) > 0.99


def test_mask_inverted_image_fills_with_white():
    image, text = draw_name(BSCAN, 50)
    masked = mask_burned_in_text(~image)
    assert (masked[text] == 255).all()
    assert masked[RPE_ROW].min() < 100


def test_mask_scanner_export_removes_fundus_and_footer():
    export = draw_scanner_export(BSCAN, footer=60)
    mask = find_text_free_retina(build_bscan(export).to_uint8())
    assert not mask[:, : -BSCAN.shape[1] - 2].any()
    assert not mask[-60:].any()
    assert mask[RPE_ROW, -BSCAN.shape[1] :].mean() > 0.9


@pytest.mark.parametrize("shape", [(400, 500), (32, 32)])
def test_mask_image_without_retina_is_black(shape):
    letter, _ = draw_name(np.full(shape, 255, np.uint8), 100, intensity=0)
    assert not mask_burned_in_text(letter).any()


def test_mask_real_scans_removes_names_and_keeps_retina(real_data):
    paths = sorted((real_data / "scans/test").glob("*/*"))[::100]
    for path in paths:
        bscan = np.asarray(Image.open(path).convert("L"))
        boundaries = find_boundaries(bscan)
        rows = np.arange(len(bscan))[:, None]
        retina = (rows > boundaries.ilm) & (rows < boundaries.bm)
        assert find_text_free_retina(bscan)[retina].mean() > 0.95, path.name
        for baseline in (30, int(np.nanmedian(boundaries.bm)) - 10):
            image, text = draw_name(bscan, baseline, 0.7)
            assert find_text_free_retina(image)[text].mean() < 0.05, path.name


def test_mask_real_retinal_peak_below_coarse_speckle_is_kept(real_data):
    bscan = open_volume(real_data / "heyex_xml/amd_left_eye").read_bscan(24).to_uint8()
    boundaries = find_boundaries(bscan)
    rows = np.arange(len(bscan))[:, None]
    retina = (rows > boundaries.ilm + 1) & (rows < boundaries.bm)
    assert np.count_nonzero(retina & ~find_text_free_retina(bscan)) < 10
