import pytest
import torch

from octviewer.segmentation.classes import BOUNDARY_CLASSES, DEPTH_CLASS_COUNT, SegmentationClass
from octviewer.segmentation.module import SegmentationModule, compute_boundaries


def run_module(logits):
    return SegmentationModule(lambda _: logits)(torch.zeros(1))


def create_logits(classes):
    """Return confident logits for one A-scan."""
    one_hot = torch.nn.functional.one_hot(torch.tensor(classes), len(SegmentationClass))
    return 30.0 * one_hot.T[None, :, :, None]


def test_compute_boundaries_any_probabilities_are_ordered():
    logits = 4 * torch.randn(2, DEPTH_CLASS_COUNT, 20, 30, generator=torch.manual_seed(0))
    boundaries = compute_boundaries(logits.softmax(dim=1))
    assert boundaries.shape == (2, len(BOUNDARY_CLASSES), 30)
    assert (boundaries.diff(dim=1) >= 0).all()


def test_forward_confident_logits_give_exact_boundaries():
    outputs = run_module(create_logits([0, 0, 1, 2, 3, 4, 5, 6, 8, 7, 9, 10, 11]))
    expected = [2, 3, 4, 5, 6, 7, 8, 10, 11, 12]
    assert outputs["boundaries"].flatten().tolist() == pytest.approx(expected)
    assert outputs["uncertainty"].max().item() == pytest.approx(0, abs=1e-5)
    assert outputs["shrm_logits"][0, 8:10, 0].tolist() == [30, -30]


def test_forward_ambiguous_pixel_gives_subpixel_boundary():
    logits = create_logits([0, 0, 1, 11])
    logits[0, SegmentationClass.RNFL, 1] = 30
    assert run_module(logits)["boundaries"][0, 0].item() == pytest.approx(1.5)


def test_forward_classes_out_of_order_are_uncertain():
    outputs = run_module(create_logits([0, 1, 1, 11, 11, 9, 9, 11]))
    assert outputs["uncertainty"].max().item() == pytest.approx(4)
