import numpy as np
import pytest

from octviewer.preprocessing.crop import CropRegion
from octviewer.preprocessing.retina import RetinaRoi
from octviewer.segmentation.bm_fit import fit_bm, restore_missed_ped
from octviewer.segmentation.boundaries import LayerBoundaries
from octviewer.segmentation.classical import segmenter as classical
from octviewer.segmentation.compact import InputRegion

X = np.linspace(-1, 1, 384, dtype=np.float32)
TRUE_BM = 120 - 15 * X**2
IS_HIDDEN = np.abs(X - 0.2) < 0.2
PREDICTED_BM = TRUE_BM + 18 * IS_HIDDEN.astype(np.float32)
UNCERTAINTY = np.where(IS_HIDDEN, 8, 0.3).astype(np.float32)


def test_fit_bm_uncertain_under_ped_follows_both_sides():
    fitted = fit_bm(PREDICTED_BM, TRUE_BM - 40 * IS_HIDDEN.astype(np.float32), UNCERTAINTY)
    assert fitted == pytest.approx(TRUE_BM, abs=0.5)


def test_fit_bm_without_ped_keeps_prediction():
    shallow_bm = TRUE_BM - 18 * IS_HIDDEN.astype(np.float32)
    assert fit_bm(shallow_bm, shallow_bm, UNCERTAINTY) == pytest.approx(shallow_bm)


def test_fit_bm_curve_above_rpe_stays_below_rpe():
    rpe_bottom = np.minimum(PREDICTED_BM, TRUE_BM + 8)
    assert (fit_bm(PREDICTED_BM, rpe_bottom, UNCERTAINTY) >= rpe_bottom).all()


DOME_BM = 150 - 60 * np.maximum(1 - (X / 0.7) ** 2, 0)


@pytest.mark.parametrize(
    ("traced", "expected"),
    [
        pytest.param(np.full_like(X, 150), np.full_like(X, 150), id="deeper"),
        pytest.param(np.where(abs(X) < 0.1, np.nan, 150), np.full_like(X, 150), id="with a gap"),
        pytest.param(DOME_BM + 3, DOME_BM, id="similar"),
        pytest.param(np.full_like(X, 200), DOME_BM, id="not anchored"),
        pytest.param(np.full_like(X, np.nan), DOME_BM, id="not found"),
    ],
)
def test_restore_missed_ped_dome_takes_only_deeper_anchored_trace(monkeypatch, traced, expected):
    monkeypatch.setattr(classical, "find_boundaries", lambda _: LayerBoundaries({"BM": traced}))
    outputs = {
        "boundaries": DOME_BM + np.linspace(-70, 0, 10, dtype=np.float32)[:, None],
        "uncertainty": np.ones((2, len(X)), np.float32),
    }
    region = InputRegion((224, 384), CropRegion(0, 0, 384, 224), RetinaRoi())
    restore_missed_ped(outputs, np.zeros((224, 384), np.uint8), region)
    assert outputs["boundaries"][-1] == pytest.approx(expected, abs=1e-3)
