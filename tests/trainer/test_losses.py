import math

import numpy as np
import pytest
import torch
from scipy.special import softmax

from trainer.recipe import Recipe
from trainer.recipe_files import load_recipe
from trainer.scoring import compute_ece
from trainer.training.calibration import fit_calibration, fit_temperature, select_ood_threshold
from trainer.training.loop import compute_learning_rate
from trainer.training.losses import (
    compute_sobel_target,
    distillation_loss,
    fluid_loss,
    focal_loss,
    localization_loss,
    rayleigh_loss,
)


def test_focal_loss_sums_over_accepted_labels():
    logits = torch.tensor([[0.5, 0.3, 0.2]] * 2).log()
    accepted = torch.tensor([[True, False, False], [True, True, False]])
    expected = [-(0.5**2) * math.log(0.5), -(0.2**2) * math.log(0.8)]
    assert focal_loss(logits, accepted, gamma=2).tolist() == pytest.approx(expected)


def test_rayleigh_loss_is_zero_only_for_rayleigh_envelope():
    envelope = torch.from_numpy(np.random.default_rng(0).rayleigh(size=(1, 200, 200)))
    assert rayleigh_loss(envelope).item() < 1e-4
    assert rayleigh_loss(torch.zeros(1, 4, 4)).item() == pytest.approx((4 / math.pi - 1) ** 2)


def test_sobel_target_peaks_on_edge():
    images = (torch.arange(32) > 15).float()[:, None].expand(1, 1, 32, 32)
    assert compute_sobel_target(images, 4)[0, :, 3].max(0) == (1, 4)


def test_learning_rate_follows_physiospeck_paper():
    rates = [compute_learning_rate(Recipe(), epochs) for epochs in (2.5, 5, 27.5, 50)]
    assert rates == pytest.approx([5e-5, 1e-4, 5.05e-5, 1e-6])


def test_learning_rate_psf_paper_restarts_every_ten_epochs():
    rates = [compute_learning_rate(load_recipe("psf-paper"), epochs) for epochs in (0, 5, 10, 35)]
    assert rates == pytest.approx([8.33e-4, 4.165e-4] * 2)


def test_distillation_loss_is_softened_kl_divergence():
    student, teacher = (2 * torch.tensor([p]).log() for p in ([0.5, 0.5], [0.9, 0.1]))
    expected = 4 * (0.9 * math.log(1.8) + 0.1 * math.log(0.2))
    assert distillation_loss(student, teacher).item() == pytest.approx(expected)


def test_fluid_loss_is_zero_for_evidence_on_fluid():
    masks, evidence = torch.zeros(3, 1, 32, 64), torch.zeros(3, 2, 2, 4)
    masks[:2, :, 10:22, 42:54] = 1
    evidence[0, 1, 1, 3] = evidence[1:, 1, 1, 0] = 30
    on_fluid, elsewhere, without_fluid = fluid_loss(evidence, masks).tolist()
    assert (on_fluid, without_fluid) == pytest.approx((0, 0), abs=1e-5)
    assert elsewhere > 2


def test_fit_temperature_corrects_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 3))
    accepted = rng.multinomial(1, softmax(logits, axis=1)).astype(bool)
    assert fit_temperature(2.5 * logits, accepted) == pytest.approx(2.5, rel=0.08)


def test_fit_calibration_few_correct_predictions_stays_conservative():
    recipe, targets = load_recipe("physiospeck"), np.arange(5)
    calibration = fit_calibration(5 * np.eye(9)[targets], targets, np.ones(5), recipe)
    assert calibration.temperature > 0.8
    assert calibration.healthy_unsure_below > calibration.unsure_below


def test_select_ood_threshold_weak_domain_head_accepts_real_scans():
    assert select_ood_threshold(np.linspace(0.9, 1, 50)) == 0.5
    assert 0.2 < select_ood_threshold(np.linspace(0.3, 0.7, 50)) < 0.3


def test_expected_calibration_error_weights_bins_by_size():
    confidences, correct = np.array([0.9, 0.9, 0.9, 0.5]), np.array([1, 1, 0, 1])
    assert compute_ece(confidences, correct) == pytest.approx((0.7 + 0.5) / 4)


def test_localization_loss_is_lowest_for_evidence_covering_lesion():
    masks = torch.zeros(4, 1, 32, 64)
    masks[:3, :, 10:22, 26:54] = 1
    evidence = torch.full((4, 2, 2, 4), -20.0)
    evidence[0, 1, 1, 2:] = evidence[1, 1, 1, 2] = evidence[2:, 1, 1, 0] = 5
    covering, partial, elsewhere, no_lesion = localization_loss(evidence, masks).tolist()
    assert no_lesion == 0 < covering < partial < elsewhere
