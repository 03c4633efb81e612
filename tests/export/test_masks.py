import json
from dataclasses import replace

import cv2
import nibabel
import numpy as np
import pytest
from PIL import Image

from octviewer.core.errors import InputError
from octviewer.export.masks import MaskExample, export_mask_set, export_masks
from octviewer.scans.loading import open_volume
from octviewer.scans.pixels import build_bscan
from octviewer.scans.volume import Patient, Volume
from octviewer.segmentation.classes import BOUNDARY_CLASSES, UNKNOWN, SegmentationClass
from octviewer.segmentation.result import BScanSegmentation
from octviewer.storage.annotation_store import AnnotationStore
from tests.support.annotations import draw_name
from trainer.segmentation.sources import get_patient_key, read_sources


def create_volume(images, **fields):
    height, width = images[0].shape
    return Volume(
        "scan", "test", len(images), width, height, lambda i: build_bscan(images[i]), **fields
    )


def create_segmentation(shape, cyst_column=380):
    segmentation = BScanSegmentation.create_empty(shape)
    for name, row in zip(BOUNDARY_CLASSES, np.linspace(225, 265, 10), strict=True):
        segmentation.boundaries[name][:] = row
    segmentation.lesions[230:240, cyst_column : cyst_column + 10] = SegmentationClass.IRF
    return segmentation


@pytest.fixture
def images(synthetic_bscans):
    return list(synthetic_bscans.values())


@pytest.fixture
def segmentations(images):
    return [create_segmentation(image.shape, 100 * index) for index, image in enumerate(images)]


def test_export_masks_png_holds_class_indices(images, segmentations, tmp_path):
    export_masks(create_volume(images), segmentations, tmp_path, "png")
    names = json.loads((tmp_path / "classes.json").read_text())
    mask = np.asarray(Image.open(tmp_path / "0001.png"))
    assert mask.shape == images[1].shape
    assert [names[str(mask[row, 105])] for row in (0, 235, -1)] == ["VITREOUS", "IRF", "CHOROID"]
    with pytest.raises(InputError, match="not empty"):
        export_masks(create_volume(images), segmentations, tmp_path, "png")


@pytest.mark.parametrize(
    ("slice_um", "zooms", "unit"), [(120, (0.011, 0.004, 0.12), "mm"), (None, (1, 1, 1), "unknown")]
)
def test_export_masks_nifti_matches_its_image(
    images, segmentations, tmp_path, slice_um, zooms, unit
):
    volume = create_volume(images, lateral_um=11, axial_um=4, slice_um=slice_um)
    export_masks(volume, segmentations, tmp_path, "nifti")
    mask = nibabel.load(tmp_path / "mask.nii.gz")
    np.testing.assert_array_equal(mask.dataobj[:, :, 2].T, segmentations[2].to_class_map())
    assert mask.header.get_zooms() == pytest.approx(zooms)
    assert mask.header.get_xyzt_units()[0] == unit
    reopened = open_volume(tmp_path / "image.nii.gz")
    np.testing.assert_array_equal(reopened.read_bscan(2).values, images[2])


def test_export_masks_nifti_of_unequal_bscans_raises(images, segmentations, tmp_path):
    segmentations[1] = create_segmentation((300, 500))
    with pytest.raises(InputError, match="only as PNG"):
        export_masks(create_volume(images), segmentations, tmp_path, "nifti")


def test_export_mask_set_is_deidentified_and_readable_for_training(images, segmentations, tmp_path):
    images[0] = cv2.putText(images[0].copy(), "TESTNAME 4711", (20, 40), 0, 1, 255, 2)
    images[2] = np.zeros_like(images[2])
    volume = create_volume(images, patient=Patient("4711", "Testname"))
    other_volume = replace(volume, patient=Patient("4712"))
    examples = [MaskExample(volume, index, segmentations[index]) for index in range(3)]
    examples.append(MaskExample(other_volume, 1, segmentations[1]))
    store = AnnotationStore(tmp_path / "reviews.sqlite")
    assert export_mask_set(examples, store, tmp_path / "set") == (3, 1)

    [source] = read_sources(tmp_path / "set", {})
    keys = [get_patient_key(example.patient) for example in source.examples]
    assert sorted(map(keys.count, keys)) == [1, 2, 2]
    assert {"4711", "4712"}.isdisjoint(keys)
    for example in source.examples:
        image, mask = source.read_masked_image(example)
        assert not image[:60].any()
        is_labeled_retina = (mask > 0) & (mask < SegmentationClass.CHOROID)
        assert is_labeled_retina.sum() > 10_000
        assert (image[is_labeled_retina] == 0).mean() < 0.001


def test_export_mask_set_text_on_black_is_not_copied_into_mask(images, tmp_path):
    image = images[0].copy()
    image[20:60, 100:400] = 0
    image, is_text = draw_name(image, 50)
    segmentation = create_segmentation(image.shape)
    segmentation.boundaries["ILM"][:] = 10  # the text was segmented as retina
    example = MaskExample(create_volume([image]), 0, segmentation)
    export_mask_set([example], AnnotationStore(tmp_path / "reviews.sqlite"), tmp_path / "set")
    [path] = (tmp_path / "set/train/masks").iterdir()
    assert is_text[20:60, 100:400].any()
    assert (np.asarray(Image.open(path))[20:60, 100:400] == UNKNOWN).all()
