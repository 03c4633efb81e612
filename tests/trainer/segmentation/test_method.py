"""Targets, losses, pseudo-labels, augmentation, simulation and sampling."""

import math

import numpy as np
import pytest
import torch

from octviewer.segmentation.classes import SegmentationClass as Class
from octviewer.segmentation.preprocessing import INPUT_SHAPE, flatten_bscan
from tests.support.mask_sets import draw_band
from trainer.segmentation.augmentation import degrade_batch, warp_batch
from trainer.segmentation.dataset import Sample
from trainer.segmentation.losses import (
    add_pseudo_labels,
    compute_loss,
    decode_classes,
    get_lesion_labels,
)
from trainer.segmentation.sampling import RealSampler
from trainer.segmentation.simulation import simulate_sample
from trainer.segmentation.targets import (
    ANY_DEPTH_CLASS,
    IRF,
    NOT_IRF,
    UNLABELED,
    encode_classes,
    flatten_target,
)
from trainer.segmentation.validation import validate_network


def create_targets(*pixels):
    """Return one A-scan. Each pixel is a list of its allowed classes."""
    return torch.tensor(list(map(encode_classes, pixels)), dtype=torch.int16)[None, None, :, None]


def create_logits(*classes):
    """Return confident logits for one A-scan without IRF."""
    one_hot = torch.nn.functional.one_hot(torch.tensor(classes), len(Class))
    return 40.0 * one_hot.T[None, :, :, None] - 20


def test_encode_classes_irf_allows_only_the_neural_retina():
    bits = encode_classes([Class.IRF])
    assert [member for member in Class if bits & (1 << member)] == [1, 2, 3, 4, 5, 6, Class.IRF]
    assert not bits & NOT_IRF
    assert encode_classes([Class.SRF]) == 1 << Class.SRF | NOT_IRF
    assert encode_classes(Class) == UNLABELED


def test_flatten_target_aligns_with_flattened_image():
    image, mask = draw_band(cyst_radius=10)
    network_input, roi = flatten_bscan(image)
    target = flatten_target(mask.astype(np.int16), roi)
    assert np.mean((network_input > 120) != (target == 1)) < 0.01


def test_get_lesion_labels_partial_label_is_neither_present_nor_absent():
    targets = create_targets([Class.SRF], [Class.SRF, Class.SHRM], [Class.IRF], Class)
    present, absent = (labels[0, :, :, 0].T.int().tolist() for labels in get_lesion_labels(targets))
    assert present == [[0, 1, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0]]
    assert absent == [[1, 0, 1, 1], [1, 0, 0, 1], [0, 1, 1, 1], [0, 0, 0, 0]]


def test_compute_loss_partial_label_accepts_any_allowed_class():
    targets = create_targets([Class.RNFL, Class.INL])
    losses = [compute_loss(create_logits(c), targets, 1).item() for c in (1, 3, 2)]
    assert losses[:2] == pytest.approx([0, 0], abs=1e-5)
    assert losses[2] > 10


def test_compute_loss_uniform_logits_give_negative_log_of_allowed_mass():
    targets = create_targets([Class.RNFL, Class.INL, Class.ONL])
    loss = compute_loss(torch.zeros(1, len(Class), 1, 1), targets, dice_weight=0)
    assert loss.item() == pytest.approx(-math.log(3 / 12) + 2 * math.log(2))


def test_compute_loss_unlabeled_pixel_has_no_gradient():
    logits = torch.randn(1, len(Class), 2, 1, generator=torch.manual_seed(0), requires_grad=True)
    compute_loss(logits, create_targets(Class, [Class.PED]), dice_weight=1).backward()
    assert logits.grad[0, :, 0].abs().max() < 1e-6
    assert logits.grad[0, Class.PED, 1] < -0.1


def test_decode_classes_restores_depth_order_except_between_srf_and_shrm():
    probabilities = create_logits(0, 3, 1, 8, 7, 9, 10, 11)[:, :12].softmax(dim=1)
    assert decode_classes(probabilities).flatten().tolist() == [0, 1, 3, 8, 7, 9, 10, 11]


def test_add_pseudo_labels_narrows_only_confident_pixels():
    logits = create_logits(0, 1, 3, 11)
    logits[0, Class.OPL, 2] = 20
    logits[0, Class.IRF, :, 0] = torch.tensor([20, 20, -0.2, -20])
    labels = add_pseudo_labels(logits, create_targets(*[Class] * 4), threshold=0.7)
    assert labels.flatten().tolist() == [1 | NOT_IRF, 2 | IRF, UNLABELED, 1 << 11 | NOT_IRF]


def test_add_pseudo_labels_never_contradicts_targets():
    generator = torch.manual_seed(0)
    logits = 5 * torch.randn(2, len(Class), 16, 16, generator=generator)
    pixels = [[Class.IRF], [Class.SRF, Class.SHRM], [Class.ONL], Class] * 4
    targets = create_targets(*pixels).expand(2, 1, 16, 16)
    labels = add_pseudo_labels(logits, targets, threshold=0)
    assert (labels != targets).any()
    assert not (labels & ~targets).any()
    assert (labels & ANY_DEPTH_CLASS).all()
    assert (labels & (IRF | NOT_IRF)).all()


def test_warp_batch_moves_images_and_targets_together():
    torch.manual_seed(0)
    targets = torch.zeros(4, 1, 64, 64, dtype=torch.int16)
    targets[:, :, 24:40, 10:35] = 200
    images, warped = warp_batch(targets.float(), targets)
    assert (warped != targets).float().mean() > 0.05
    assert ((images > 100) != (warped == 200)).float().mean() < 0.005


def test_degrade_batch_stays_in_range_and_differs_between_images():
    torch.manual_seed(0)
    images = degrade_batch(torch.linspace(0, 255, 32).expand(4, 1, 32, 32))
    assert 0 <= images.min() < images.max() <= 255
    assert not torch.equal(images[0], images[1])


def test_simulate_sample_is_seeded_and_has_exact_ordered_labels():
    samples = [simulate_sample(seed) for seed in (0, *range(6))]
    np.testing.assert_array_equal(samples[0], samples[1])
    images, targets = map(np.stack, zip(*samples[1:], strict=True))
    assert images.shape[1:] == targets.shape[1:] == INPUT_SHAPE
    assert (np.bitwise_count(targets) == 2).all()
    classes = np.log2(targets & ANY_DEPTH_CLASS).astype(int)
    assert (np.diff(np.where(classes == Class.SHRM, Class.SRF, classes), axis=1) < 0).mean() < 1e-3
    assert (targets & IRF).any()
    assert (classes == Class.PED).any()
    assert images[classes == Class.RPE].mean() > images[classes == Class.VITREOUS].mean() + 50


def test_real_sampler_weights_groups_by_square_root_of_size():
    torch.manual_seed(0)
    image = np.zeros((1, 1), np.uint8)
    samples = [Sample("small", image, 1), *[Sample("large", image, 0)] * 9]
    _, targets = RealSampler(samples, torch.device("cpu")).draw_batch(4000)
    assert targets.float().mean().item() == pytest.approx(1 / 4, abs=0.03)


def test_validate_network_averages_dice_over_lesions_that_are_present():
    network = torch.nn.Linear(1, 1)
    network.forward = lambda _: create_logits(0, 7, 7, 9, 9, 11)
    target = create_targets([0], [7], [9], [9], [10], [11])[0, 0].numpy()
    metrics = validate_network(network, [Sample("", np.zeros((6, 1), np.uint8), target)], "a", 0)
    assert metrics["a_dice"] == pytest.approx((2 / 3 + 0) / 2)
