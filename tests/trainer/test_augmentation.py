"""Batches, augmentation and synthetic samples."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from msgspec import structs

from octviewer.core.resources import list_shipped
from octviewer.preprocessing.transform import preprocess_bscan
from octviewer.scans.pixels import build_bscan
from trainer.data.augmentation import sample_views, transfer_style
from trainer.data.dataset import BScanDataset, get_accepted_labels
from trainer.data.filters import apply_clahe, blur_images
from trainer.data.manifest import Example
from trainer.data.samples import Sample, generate_faulty_sample, generate_simulated_sample
from trainer.data.targets import compute_quality_targets, estimate_fluid_mask
from trainer.progress import ProgressReporter
from trainer.recipe import Augmentation, Recipe
from trainer.recipe_files import load_recipe
from trainer.training.initialization import initialize_network

CPU = torch.device("cpu")


class ConstantCache:
    def __init__(self, image, preprocessing):
        self.image, transform = preprocess_bscan(build_bscan(image), preprocessing)
        self.roi = transform.roi

    def read(self, _example):
        return self.image, self.roi


@pytest.fixture
def recipe():
    return load_recipe("physiospeck")


@pytest.fixture
def cache(recipe, synthetic_bscans):
    return ConstantCache(synthetic_bscans["healthy"], recipe.preprocessing)


def to_batch(*images):
    return torch.tensor(np.stack(images), dtype=torch.float32)[:, None]


def build_dataset(labels, recipe, image):
    examples = [Example(Path(str(index)), label) for index, label in enumerate(labels)]
    cache = ConstantCache(image, recipe.preprocessing)
    return BScanDataset(examples, cache, recipe, ProgressReporter(None))


@pytest.mark.parametrize("name", [n for n in list_shipped("recipe") if "segmentation" not in n])
def test_build_batch_shipped_recipe_is_seeded_and_fits_network(name, synthetic_bscans):
    recipe = load_recipe(name, ["pretrained=false"])
    recipe = structs.replace(recipe, labels=recipe.labels.restrict_to(["NORMAL", "DME"]))
    dataset = build_dataset(["NORMAL", "DME"], recipe, synthetic_bscans["oedema"])
    inputs = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        inputs.append(dataset.build_batch(dataset.samples[1:2], CPU).inputs)
    assert inputs[0].shape == (1, 1, *recipe.preprocessing.shape)
    assert inputs[0].equal(inputs[1])
    assert not inputs[0].equal(inputs[2])
    with torch.no_grad():
        assert initialize_network(recipe, resuming=True).eval()(inputs[0]).logits.shape == (1, 2)


def test_build_batch_every_augmentation_reads_no_device_value(recipe, synthetic_bscans):
    """A meta tensor has no values, so reading one raises, as does mixing it with a host tensor."""
    augmentation = Augmentation(**dict.fromkeys(Augmentation.__struct_fields__, 0.3))
    recipe = structs.replace(recipe, augmentation=augmentation)
    dataset = build_dataset(["DME"], recipe, synthetic_bscans["oedema"])
    batch = dataset.build_batch(dataset.samples * 2, torch.device("meta"))
    assert all(tensor.is_meta for tensor in batch)


def test_sample_views_without_augmentation_matches_inference_input(recipe, cache):
    images = to_batch(cache.image)
    rois = torch.tensor([[*cache.roi.top, cache.roi.height]])
    settings = Augmentation(geometry=0, brightness=0)
    shape = recipe.preprocessing.shape
    views, _ = sample_views(images, images, rois, torch.tensor([True]), shape, settings)
    expected = to_batch(recipe.preprocessing.sample_input(cache.image, cache.roi))
    assert min((views - expected).abs().mean(), (views.flip(3) - expected).abs().mean()) < 0.5


def test_sample_views_random_geometry_keeps_mask_aligned():
    torch.manual_seed(0)
    images = torch.zeros(16, 1, 128, 128)
    images[..., 48:72, 24:60] = 255
    masks = images[..., 32:96:2, ::2] / 255
    rois = torch.tensor([0.25, 0, 0, 0.5]).expand(16, 4)
    settings = Augmentation(geometry=1, brightness=0, field=0.5, off_fovea=0.5, rotation_degrees=9)
    views, masks = sample_views(images, masks, rois, torch.arange(16) < 8, (64, 128), settings)
    assert ((views > 127) & (masks > 0.5)).sum() > 0.95 * ((views > 127) | (masks > 0.5)).sum()


def test_apply_clahe_matches_opencv(cache):
    expected = to_batch(cv2.createCLAHE(2.0, (8, 8)).apply(cache.image))
    assert (apply_clahe(to_batch(cache.image)) - expected).abs().mean() < 2


def test_transfer_style_noisier_reference_increases_high_frequencies(cache):
    torch.manual_seed(0)
    image = to_batch(cache.image)
    styled = transfer_style(image, image + 30 * torch.randn_like(image))
    assert styled.diff().std() > 1.3 * image.diff().std()
    assert (blur_images(styled, 2) - blur_images(image, 2)).abs().mean() < 20


def test_quality_target_decreases_with_noise_and_blur(cache):
    noise = np.random.default_rng(0).standard_normal(cache.image.shape)
    noisy = [np.clip(cache.image + sigma * noise, 0, 255) for sigma in (15, 30)]
    blurred = [cv2.GaussianBlur(cache.image, (0, 0), sigma) for sigma in (1, 2)]
    for degraded in (noisy, blurred):
        original, mild, severe = compute_quality_targets(to_batch(cache.image, *degraded))
        assert original > mild > severe


def test_estimate_fluid_mask_marks_cyst_but_not_dark_layer_or_pit():
    image = np.zeros((128, 352), np.uint8)
    image[30:90] = 120
    image[90:96] = 235
    image[70:80] = image[45:60, 100:115] = image[30:50, 200:220] = 30
    rows, columns = np.nonzero(estimate_fluid_mask(image) > 0.5)
    bounds = (rows.min(), rows.max(), columns.min(), columns.max())
    assert bounds == pytest.approx((45, 59, 100, 114), abs=1)


def test_draw_epoch_balances_labels_and_keeps_synthetic_fraction(synthetic_bscans):
    recipe = Recipe(balance=1, augmentation=Augmentation(input_faults=0.2))
    dataset = build_dataset("A" * 90 + "B" * 10, recipe, synthetic_bscans["healthy"])
    counts = Counter("fault" if s.input_fault else s.label for s in dataset.draw_epoch(0))
    assert counts == pytest.approx({"A": 40, "B": 40, "fault": 20}, abs=7)


def test_generate_faulty_sample_only_upside_down_keeps_label(recipe, cache):
    real = [Sample(cache.image, cache.roi, "NORMAL")]
    rng = np.random.default_rng(0)
    samples = {
        s.input_fault: s for s in (generate_faulty_sample(real, recipe, rng) for _ in range(9))
    }
    labels = {fault: sample.label for fault, sample in samples.items()}
    assert labels == {"upside_down": "NORMAL", "stacked": "", "cropped": ""}
    assert np.abs(samples["upside_down"].image[::-1] - cache.image.astype(int)).mean() < 3


def test_generate_simulated_sample_mask_covers_subretinal_fluid(recipe):
    recipe = structs.replace(recipe, labels=recipe.labels.restrict_to(["CSR", "AMD"]))
    sample = generate_simulated_sample(recipe, np.random.default_rng(0))
    view = recipe.preprocessing.sample_input(sample.image, sample.roi)[::2, ::2]
    assert sample.label == "CSR"
    assert np.median(view[sample.mask == 255]) < 0.6 * np.median(view[sample.mask == 0])


def test_get_accepted_labels_excluded_label_is_wrong_only_for_that_finding(recipe):
    loss = structs.replace(recipe.loss, excluded_labels={"suspected": ("DRUSEN",)})
    example = Example(Path("a"), "AMD")
    examples = [example, replace(example, finding="suspected")]
    accepted = get_accepted_labels(examples, structs.replace(recipe, loss=loss))
    names = np.array(recipe.labels.names)
    assert [set(names[row]) for row in accepted] == [{"AMD", "CNV", "DRUSEN"}, {"AMD", "CNV"}]


def test_build_batch_finding_is_unknown_only_where_label_could_have_it(cache):
    recipe = load_recipe("physiospeck", ['findings=["ERM"]', "simulated=0", "impostors=0"])
    rows = [("OTHER", "ERM"), ("OTHER", "LH"), ("OTHER", ""), ("NORMAL", "")]
    examples = [Example(Path("a"), label, finding=finding) for label, finding in rows]
    dataset = BScanDataset(examples, cache, recipe, ProgressReporter(None))
    findings = dataset.build_batch(dataset.samples[:4], CPU).findings
    np.testing.assert_array_equal(findings[:, 0], [1, 0, np.nan, 0])
