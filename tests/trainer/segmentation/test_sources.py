import numpy as np
import pytest
from PIL import Image

from octviewer.core.errors import InputError
from octviewer.core.resources import list_shipped
from octviewer.segmentation.classes import SegmentationClass as Class
from tests.support.mask_sets import (
    RETINA_CLASSES,
    SHAPE,
    VALIDATION_PATIENT,
    draw_band,
    write_mask_set,
)
from trainer.data.manifest import read_manifest
from trainer.progress import ProgressReporter
from trainer.recipe_files import load_any_recipe, load_recipe
from trainer.segmentation.dataset import load_samples
from trainer.segmentation.recipe import SegmentationRecipe
from trainer.segmentation.splits import load_initial_bundle, split_sources, summarize_sources
from trainer.segmentation.targets import IRF, UNLABELED, encode_classes


def create_recipe(*overrides):
    return load_any_recipe("segmentation", [f"mask_classes.retina={RETINA_CLASSES}", *overrides])


def load_training_samples(data, *overrides):
    recipe = create_recipe(*overrides)
    return load_samples(split_sources(data, recipe), "train", recipe, ProgressReporter(None))


def write_labelled_scans(directory, patients):
    directory.mkdir(parents=True)
    for patient in patients:
        Image.fromarray(draw_band()[0]).save(directory / f"{patient}.png")
    rows = [f"{patient}.png,DRUSEN,{patient}" for patient in patients]
    (directory / "labels.csv").write_text("\n".join(["file,label,patient", *rows]))
    return directory


def test_split_sources_keeps_each_patient_in_one_split_across_sets(tmp_path):
    write_mask_set(tmp_path / "masks_a", train=["p1_1", "p1_2", "p2_1"], test=["CNV-77-1"])
    write_labelled_scans(tmp_path / "scans", ["site-1", "site-2", "site-77"])
    masked, unmasked = split_sources(tmp_path, create_recipe())
    assert [e.split for e in masked.examples] == ["train", "train", "validation", "test"]
    assert [e.split for e in unmasked.examples] == ["train", "validation", "test"]
    assert not summarize_sources([masked, unmasked]).problems


def test_summarize_sources_warns_of_leakage_and_missing_validation(tmp_path):
    write_mask_set(tmp_path, train=["p1_1"], test=["p1_2"])
    problems = summarize_sources(split_sources(tmp_path, create_recipe())).problems
    assert "no validation patient" in problems[0]
    assert "both the train and test splits" in problems[1]


def test_split_sources_only_validation_patients_raises(tmp_path):
    write_mask_set(tmp_path, train=[f"{VALIDATION_PATIENT}_1"])
    with pytest.raises(InputError, match="lower validation_fraction"):
        split_sources(tmp_path, create_recipe())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"0": "cornea"}', "unknown class 'cornea'"),
        ('{"300": "IRF"}', "from 0 to 255"),
        ("[", "classes.json"),
        (None, "is not a mask set"),
    ],
)
def test_split_sources_invalid_classes_file_raises(tmp_path, content, message):
    path = write_mask_set(tmp_path, train=["p1_1"]) / "classes.json"
    path.write_text(content) if content else path.unlink()
    with pytest.raises(InputError, match=message):
        split_sources(tmp_path, create_recipe())


def test_read_manifest_mask_set_raises(tmp_path):
    write_mask_set(tmp_path, train=["p1_1"])
    with pytest.raises(InputError, match="needs a segmentation recipe"):
        read_manifest(tmp_path)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (None, "has no mask"),
        (np.zeros((10, 10), np.uint8), "of the image's size"),
        (np.zeros((*SHAPE, 3), np.uint8), "8-bit gray"),
        (np.full(SHAPE, 9, np.uint8), "has the value 9"),
    ],
)
def test_load_samples_invalid_mask_is_skipped(tmp_path, caplog, mask, message):
    path = write_mask_set(tmp_path, train=["p1_1", "p1_2"]) / "train" / "masks" / "p1_1.png"
    path.unlink() if mask is None else Image.fromarray(mask).save(path)
    assert len(load_training_samples(tmp_path)) == 1
    assert message in caplog.text


def test_load_samples_unknown_class_and_value_255_are_unlabeled(tmp_path):
    write_mask_set(tmp_path, train=["p1_1"])
    (tmp_path / "classes.json").write_text('{"0": "UNKNOWN", "3": "IRF"}')
    mask = draw_band(cyst_radius=8)[1]
    mask[np.isin(mask, (1, 2))] = 255
    Image.fromarray(mask).save(tmp_path / "train" / "masks" / "p1_1.png")
    [sample] = load_training_samples(tmp_path)
    assert set(np.unique(sample.target)) == {UNLABELED, encode_classes([Class.IRF])}


def test_load_samples_tolerance_allows_both_classes_near_an_outline(tmp_path):
    data = write_mask_set(tmp_path / "coarse", train=["p1_1"])
    [sample] = load_training_samples(data, "mask_tolerance_px.coarse=2")
    both = 1 << Class.VITREOUS | 1 << Class.RNFL
    assert ((sample.target & both) == both).sum(axis=0).min() == 4


def test_load_samples_label_excludes_lesions(tmp_path):
    [sample] = load_training_samples(write_labelled_scans(tmp_path / "scans", ["p1"]))
    assert UNLABELED & ~sample.target == IRF | 1 << Class.SRF | 1 << Class.SHRM


@pytest.mark.parametrize("name", [n for n in list_shipped("recipe") if "segmentation" in n])
def test_load_any_recipe_shipped_segmentation_recipe_maps_mask_classes(name):
    recipe = load_any_recipe(name, ["steps=3"])
    assert isinstance(recipe, SegmentationRecipe)
    assert (recipe.epochs, recipe.mask_classes["below BM"]) == (3, ["CHOROID"])
    with pytest.raises(InputError, match="does not train a classifier"):
        load_recipe(name)


def test_fine_tuning_recipe_has_network_and_thresholds_of_shipped_bundle():
    recipe = load_any_recipe("segmentation-fine-tune")
    assert load_initial_bundle(recipe).card.thresholds == recipe.thresholds


@pytest.mark.parametrize(
    "overrides",
    [
        ['absent_classes.DME=["FLUID"]'],
        ["widths=[8, 8, 8, 8, 6]"],
        ["backbone=resnet18"],
        ["max_minutes=0"],
        ["simulated_per_batch=0", "masked_per_batch=0"],
        ["thresholds.irf_probability=1"],
    ],
)
def test_load_any_recipe_invalid_setting_raises(overrides):
    with pytest.raises(InputError):
        create_recipe(*overrides)
