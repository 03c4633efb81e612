import shutil

import numpy as np
import pytest

from octviewer.classification.results import BScanId
from octviewer.presentation.overlays import OverlayKind, OverlaySettings
from octviewer.presentation.scene import SceneCache, SceneRequest
from tests.support.fake_engine import create_fake_classifier, create_fake_service
from tests.support.segmentations import erase_columns


@pytest.fixture
def service():
    return create_fake_service()


@pytest.fixture
def scene_request(scan_directory):
    return SceneRequest(BScanId(scan_directory / "drusen.png"), OverlaySettings())


def test_scene_cache_other_settings_reuse_inference(service, scene_request):
    cache = SceneCache()
    assert cache.get_scene(scene_request, service) is cache.get_scene(scene_request, service)
    for kind in set(OverlayKind) - {OverlayKind.NONE}:
        scene = cache.get_scene(scene_request._replace(settings=OverlaySettings(kind)), service)
        assert scene.overlay.kind == kind
    assert len(service.classifier.engine.batches) == 1


def test_scene_cache_replaced_file_gives_new_prediction(service, scene_request, scan_directory):
    cache = SceneCache()
    assert cache.get_scene(scene_request, service).result.prediction.label == "DRUSEN"
    shutil.copyfile(scan_directory / "oedema.png", scene_request.bscan_id.path)
    assert cache.get_scene(scene_request, service).result.prediction.label == "DME"


def test_scene_cache_other_models_give_new_scene(service, scene_request):
    cache = SceneCache()
    assert cache.get_scene(scene_request, None).result.status == "pending"
    assert cache.get_scene(scene_request, service).second_opinion is None
    scene = cache.get_scene(scene_request, service, create_fake_classifier())
    assert scene.second_opinion.label == "DRUSEN"


def test_scene_cache_edited_segmentation_masks_overlay(service, scene_request):
    cache = SceneCache()
    request = scene_request._replace(settings=OverlaySettings(OverlayKind.ATTENUATION))
    scene = cache.get_scene(request, service)
    assert scene.overlay.layer_means["RPE"] > scene.overlay.layer_means["ONL"]
    edited = erase_columns(scene.segmentation, slice(None))
    overlay = cache.get_scene(request._replace(segmentation=edited), service).overlay
    assert np.isnan(overlay.values).all()
    assert overlay.caption.startswith("Not measured")
