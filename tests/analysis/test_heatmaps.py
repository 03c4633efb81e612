import numpy as np
import pytest
import torch

from octviewer.classification.heatmaps import CamMethod, normalize_heatmap, render_heatmap
from octviewer.classification.library_cams import _load_network, compute_library_heatmap
from octviewer.scans.pixels import build_bscan
from tests.support.synthetic_images import HEIGHT, RPE_ROW, WIDTH, draw_bscan


@pytest.fixture(scope="module")
def result(classifier, synthetic_bscans):
    return classifier.predict([build_bscan(synthetic_bscans["drusen"])])[0]


def test_built_in_heatmap_last_layer_matches_grad_cam_library(classifier, result):
    layer = classifier.card.architecture.list_layers()[-1]
    for label in result.outputs["probabilities"].argsort()[-2:]:
        reference = compute_library_heatmap(
            classifier.bundle, result.model_input, CamMethod.GRAD_CAM_PLUS_PLUS, layer, label
        )
        heatmap = normalize_heatmap(result.outputs["heatmaps"][label])
        np.testing.assert_allclose(heatmap, reference, atol=0.01)


def test_library_heatmap_each_layer_has_its_resolution_and_leaves_no_hook(classifier, result):
    for layer, stride in classifier.card.architecture.get_layer_strides().items():
        with torch.no_grad():
            heatmap = compute_library_heatmap(
                classifier.bundle, result.model_input, CamMethod.LAYER_CAM, layer, 1
            )
        assert heatmap.shape == tuple(size // stride for size in result.model_input.shape[1:])
        assert heatmap.max() == pytest.approx(1, abs=0.01)
    assert not any(module._forward_hooks for module in _load_network(classifier.bundle).modules())


@pytest.mark.parametrize("column", [200, 520])
def test_render_heatmap_one_druse_peaks_on_it(classifier, column):
    [result] = classifier.predict([build_bscan(draw_bscan(4, drusen=(column,)))])
    heatmap = result.outputs["heatmaps"][classifier.card.labels.names.index("DRUSEN")]
    rendered = render_heatmap(heatmap, result.transform, (HEIGHT, WIDTH))
    y, x = np.unravel_index(rendered.argmax(), rendered.shape)
    assert abs(x - column) < 40
    assert abs(y - (RPE_ROW - 15)) < 30
