from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from octviewer.analysis.volume import analyze_volume
from octviewer.classification.results import BScanId
from octviewer.scans.errors import ScanError
from octviewer.scans.pixels import build_bscan
from octviewer.scans.volume import ScanPattern, Volume
from tests.support.fake_engine import create_fake_service
from tests.support.synthetic_images import HEIGHT, RPE_ROW, WIDTH


@pytest.fixture
def service():
    return create_fake_service()


@pytest.fixture
def volume(tmp_path, synthetic_bscans):
    """In memory: its path does not exist."""
    bscans = [build_bscan(synthetic_bscans[name]) for name in ("healthy", "oedema", "oedema")]
    return Volume(tmp_path / "absent", "test", 3, WIDTH, HEIGHT, bscans.__getitem__, axial_um=3.9)


def test_analyze_volume_all_stages_decode_each_bscan_once(volume, service):
    decode_counts = Counter()

    def read_bscan(index):
        decode_counts[index] += 1
        return volume.read_bscan(index)

    analysis = analyze_volume(replace(volume, read_bscan=read_bscan), service, en_face=True)
    assert (analysis.label, analysis.status) == ("DME", "ok")
    assert [result.prediction.label for result in analysis.results] == ["NORMAL", "DME", "DME"]
    assert analysis.prediction.fluid == ("IRF",)
    assert analysis.results[1].maps["heatmap"].ndim == 2
    assert analysis.segmentations[0].boundaries.bm[WIDTH // 2] == pytest.approx(RPE_ROW, abs=5)
    assert analysis.measurements.thickness_um.shape == (3, WIDTH)
    assert analysis.en_face.shape == (3, 3, 256)
    assert service.analyze_bscan(BScanId(volume.path, 1), analysis.volume).prediction.label == "DME"
    assert decode_counts == {0: 1, 1: 1, 2: 1}
    assert len(service.classifier.engine.batches) == len(service.segmenter.engine.batches) == 4


def test_analyze_volume_unreadable_bscan_gives_unsure_status(volume, service):
    def read_bscan(index):
        if index == 0:
            raise ScanError("truncated")
        return volume.read_bscan(index)

    analysis = analyze_volume(replace(volume, read_bscan=read_bscan), service, en_face=True)
    assert (analysis.label, analysis.status) == ("DME", "unsure")
    assert analysis.results[0].message == "truncated"
    assert np.isnan(analysis.en_face[:, 0]).all()


@pytest.mark.parametrize("pattern", [ScanPattern.CIRCLE, ScanPattern.DISC])
def test_analyze_volume_optic_disc_pattern_is_rejected(volume, service, pattern):
    analysis = analyze_volume(replace(volume, pattern=pattern, bscan_count=1), service)
    assert (analysis.label, analysis.status) == (None, "not_oct")
    assert "optic disc" in analysis.prediction.message
    assert analysis.measurements.segmented_fraction == 0
    assert service.segmenter.engine.batches == []


def test_analyze_volume_without_model_uses_shipped_classifier(volume, predicted_labels):
    analysis = analyze_volume(replace(volume, bscan_count=1))
    assert analysis.label == predicted_labels["healthy"]
