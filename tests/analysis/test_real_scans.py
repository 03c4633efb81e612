"""The shipped model on the real scans in OCTVIEWER_TEST_DATA."""

import cv2
import pytest

from octviewer.scans.loading import open_volume
from octviewer.scans.pixels import build_bscan
from tests.support.synthetic_images import draw_scanner_export
from trainer.data.manifest import read_manifest
from trainer.scoring import analyze_examples, score_by_source

TRANSFORMS = {
    "enlarged": lambda image: cv2.resize(
        image, None, fx=2.5, fy=2.5, interpolation=cv2.INTER_CUBIC
    ),
    "black on white": lambda image: ~image,
    "exported": draw_scanner_export,
    "exported on white": lambda image: draw_scanner_export(~image, footer=255),
}


@pytest.fixture(scope="module")
def examples(real_data):
    return [row for row in read_manifest(real_data / "scans/labels.csv") if row.split == "test"]


def test_model_card_accuracy_matches_test_split(classifier, examples):
    scores = score_by_source(
        examples, analyze_examples(classifier, examples), classifier.card.labels
    )
    assert scores["kermany"].balanced_accuracy >= 0.95
    for source, expected in classifier.card.results["test"].items():
        assert scores[source].accuracy == pytest.approx(expected.accuracy, abs=0.005)


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_predict_transformed_image_keeps_confident_label(classifier, examples, transform):
    for example in examples[::15]:
        image = open_volume(example.path).read_bscan(0).to_uint8()
        original, transformed = classifier.predict(
            [build_bscan(image), build_bscan(transform(image))]
        )
        assert transformed.prediction, example.path
        assert (
            original.prediction.unsure or transformed.prediction.label == original.prediction.label
        ), example.path


def test_predict_real_export_rejects_only_fundus_images(classifier, real_data):
    bscans = [open_volume(path).read_bscan(0) for path in real_data.glob("heyex_xml/*/*.tif")]
    accepted = [bool(result.prediction) for result in classifier.predict(bscans)]
    assert accepted.count(False) == 2
    assert accepted == [bscan.shape != (768, 768) for bscan in bscans]
