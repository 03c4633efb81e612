import numpy as np
import pytest

from octviewer.analysis.volume import analyze_volume
from octviewer.classification.results import BScanId
from octviewer.presentation.deidentification import deidentify
from octviewer.presentation.overlays import OverlayKind, OverlaySettings
from octviewer.presentation.scene import compose_scene
from octviewer.scans.loading import open_volume
from octviewer.scans.volume import Patient
from octviewer.segmentation.boundaries import LayerBoundaries
from octviewer.segmentation.result import BScanSegmentation
from octviewer.storage.annotations import EnteredGeometry
from tests.support.annotations import draw_name
from tests.support.fake_engine import create_fake_service
from tests.support.synthetic_images import RPE_ROW, draw_bscan, draw_fundus
from tests.support.writers import SyntheticVolume, write_heyex_xml

IMAGE, TEXT = draw_name(draw_bscan(1), 90)


@pytest.fixture
def path(tmp_path):
    return write_heyex_xml(tmp_path, SyntheticVolume(IMAGE[None], draw_fundus(64)))


@pytest.fixture
def service():
    return create_fake_service()


def test_deidentify_analysis_removes_patient_date_fundus_and_text(path, service):
    analysis = deidentify(analyze_volume(open_volume(path), service))
    volume = analysis.volume
    [result] = analysis.results
    assert volume.patient == result.patient == Patient()
    assert volume.acquisition_date is result.volume_info.acquisition_date is None
    assert volume.read_fundus is analysis.fundus is None
    assert not volume.read_bscan(0).values[TEXT].any()
    assert volume.laterality == "OD"


@pytest.mark.parametrize("kind", [OverlayKind.SPECKLE, OverlayKind.ATTENUATION])
def test_deidentify_scene_masks_text_in_image_and_overlay(path, service, kind):
    result = service.analyze_bscan(BScanId(path))
    # A segmentation that starts above the text makes the overlay cover it.
    rows = {**result.segmentation.boundaries.rows, "ILM": np.zeros(IMAGE.shape[1], np.float32)}
    segmentation = BScanSegmentation(LayerBoundaries(rows), result.segmentation.lesions)
    original = compose_scene(result, OverlaySettings(kind), EnteredGeometry(), segmentation)
    scene = deidentify(original)
    for name in ("image", "color_indices"):
        vitreous = slice(len(getattr(scene, name)) // 4)
        assert getattr(original, name)[vitreous].any()
        assert not getattr(scene, name)[vitreous].any()
        assert getattr(scene, name).any()
    np.testing.assert_array_equal(scene.image[RPE_ROW - 30], IMAGE[RPE_ROW - 30])


def test_deidentify_type_without_rule_raises():
    with pytest.raises(TypeError, match="no de-identification rule for str"):
        deidentify("Testname")
