import msgspec
import numpy as np
import pytest

from octviewer.inference.engine import Engine
from octviewer.preprocessing.crop import CropRegion
from octviewer.preprocessing.retina import RetinaRoi
from octviewer.segmentation.bundle import SegmentationBundle, SegmentationCard, Thresholds
from octviewer.segmentation.classes import SegmentationClass
from octviewer.segmentation.fluid import FluidScore
from octviewer.segmentation.preprocessing import INPUT_SHAPE
from octviewer.segmentation.segmenter import Segmenter

IMAGE = np.random.default_rng(0).integers(60, 200, (448, 768), np.uint8)
"""Twice the input's size."""


class ConstantEngine(Engine):
    """Flat layers without lesions, from row 50 to row 150. Tests edit `outputs`."""

    def __init__(self):
        depths = np.float32([50, 60, 80, 90, 100, 130, 140, 140, 150, 150])
        self.outputs = {
            "boundaries": np.tile(depths[:, None], INPUT_SHAPE[1]),
            "uncertainty": np.zeros((2, INPUT_SHAPE[1]), np.float32),
            "irf_logits": np.full(INPUT_SHAPE, -9, np.float32),
            "shrm_logits": np.full(INPUT_SHAPE, -9, np.float32),
        }

    def run(self, batch, output_names=None):
        return {name: values[None] for name, values in self.outputs.items()}


@pytest.fixture
def segmenter(tmp_path, monkeypatch):
    def flatten_whole_image(image):
        return image[::2, ::2], RetinaRoi()

    monkeypatch.setattr("octviewer.segmentation.segmenter.flatten_bscan", flatten_whole_image)
    thresholds = Thresholds(0.5, 12, 3, 12, clear_irf_fraction=0.01, clear_srf_fraction=0.01)
    card = SegmentationCard(name="test", widths=(), thresholds=thresholds)
    return Segmenter(SegmentationBundle(tmp_path, card), engine=ConstantEngine())


def infer(segmenter):
    [output] = segmenter.infer([(IMAGE, CropRegion(0, 0, 768, 448))])
    return output


def test_infer_lesions_have_expected_areas_and_scores(segmenter):
    outputs = segmenter.engine.outputs
    outputs["irf_logits"][80:100, 10:58] = 9
    outputs["boundaries"][6, 100:292] = 134
    outputs["shrm_logits"][:, 228:] = 9
    outputs["boundaries"][8, 300:340] = 145
    output = infer(segmenter)
    assert (output.fluid.irf, output.fluid.srf) == pytest.approx((2.5, 2))
    lesions = output.compact.expand().lesions
    for name, area in {"IRF": 20 * 48, "SRF": 6 * 128, "SHRM": 6 * 64, "PED": 5 * 40}.items():
        assert np.sum(lesions == SegmentationClass[name]) == pytest.approx(4 * area, rel=0.02)
    assert len(msgspec.msgpack.encode(output)) < 5000


def test_infer_specks_and_irf_outside_retina_are_dropped(segmenter):
    outputs = segmenter.engine.outputs
    outputs["irf_logits"][80:83, 10:13] = 9
    outputs["irf_logits"][10:40, 100:200] = 9
    outputs["boundaries"][6, 100:200] = 138
    output = infer(segmenter)
    assert output.fluid == FluidScore(0, 0)
    assert not output.compact.expand().lesions.any()


def test_infer_uncertain_columns_are_not_measured(segmenter):
    outputs = segmenter.engine.outputs
    outputs["irf_logits"][80:100, 10:58] = 9
    outputs["uncertainty"][:, :100] = 24
    output = infer(segmenter)
    segmentation = output.compact.expand()
    assert output.fluid.irf == 0
    assert not segmentation.lesions.any()
    assert np.isnan(segmentation.boundaries.ilm[:196]).all()
    np.testing.assert_allclose(segmentation.boundaries.bm[204:], 300)
