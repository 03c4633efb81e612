import numpy as np
import pytest
from msgspec.structs import replace

from octviewer.classification.bundle import ClassifierBundle, load_classifier_bundle
from octviewer.classification.card import Calibration
from octviewer.classification.classifier import Classifier
from octviewer.classification.labels import Labels
from octviewer.classification.results import make_prediction
from octviewer.scans.pixels import build_bscan
from tests.support.fake_engine import FakeEngine

LABELS = Labels(
    names=("NORMAL", "DRY", "WET", "AMD"),
    families={"AMD": ("DRY", "WET")},
    urgency=("WET", "AMD", "unsure", "DRY", "NORMAL"),
    healthy="NORMAL",
)
CALIBRATION = Calibration(unsure_below=0.7, healthy_unsure_below=0.9)


@pytest.mark.parametrize(
    ("probabilities", "label", "confidence", "unsure"),
    [
        ([0, 0.2, 0.5, 0.3], "WET", 0.8, False),
        ([0, 0.5, 0.1, 0.4], "DRY", 0.9, True),
        ([0, 0.75, 0.1, 0.15], "DRY", 0.9, False),
        ([0, 0.2, 0.2, 0.6], "AMD", 0.6, True),
        ([0.85, 0.05, 0, 0.1], "NORMAL", 0.85, True),
    ],
)
def test_make_prediction_subtype_confidence_includes_parent(
    probabilities, label, confidence, unsure
):
    prediction = make_prediction(np.array(probabilities), LABELS, CALIBRATION)
    assert (prediction.label, prediction.unsure) == (label, unsure)
    assert prediction.confidence == pytest.approx(confidence)


def test_make_prediction_entropy_ranges_from_0_to_1():
    assert make_prediction(np.eye(4)[0], LABELS, CALIBRATION).entropy == 0
    assert make_prediction(np.full(4, 0.25), LABELS, CALIBRATION).entropy == pytest.approx(1)


def test_label_priority_low_confidence_raises_only_non_urgent_labels():
    assert (
        LABELS.get_priority("WET", unsure=True)
        < LABELS.get_priority("NORMAL", unsure=True)
        < LABELS.get_priority("DRY", unsure=False)
    )


def test_labels_restrict_to_drops_absent_and_adds_new():
    restricted = LABELS.restrict_to({"WET", "NORMAL", "TEAR"})
    assert restricted.names == ("NORMAL", "WET", "TEAR")
    assert (restricted.urgency, restricted.families) == (("WET", "TEAR", "unsure", "NORMAL"), {})


@pytest.mark.parametrize(
    ("image", "findings", "input_faults", "status", "message"),
    [
        ("healthy", [0, 0], [0.6, 0.6, 0.6], "ok", ""),
        ("healthy", [0, 0], [0, 0, 0.9], "unsure", "appears to be cropped or not macular"),
        ("healthy", [0.9, 0], [0, 0, 0], "ok", ""),
        ("oedema", [0.9, 0.9], [0, 0, 0], "ok", "epiretinal membrane; TEAR"),
        ("oedema", [0.9, 0], [0.9, 0, 0], "unsure", "appears to be upside down"),
    ],
)
def test_predict_auxiliary_outputs_set_status_and_message(
    synthetic_bscans, image, findings, input_faults, status, message
):
    class AuxiliaryEngine(FakeEngine):
        def _infer(self, image):
            return super()._infer(image) | {"findings": findings, "input_faults": input_faults}

    shipped = load_classifier_bundle()
    architecture = replace(shipped.card.architecture, findings=("ERM", "TEAR"), input_check=True)
    bundle = ClassifierBundle(shipped.directory, replace(shipped.card, architecture=architecture))
    classifier = Classifier(bundle, engine=AuxiliaryEngine(bundle))
    [result] = classifier.predict([build_bscan(synthetic_bscans[image])], outputs=())
    assert (result.status, result.message) == (status, message)
    assert result.prediction.unsure == (status == "unsure")


def test_predict_shipped_model_flags_flipped_and_stacked_images(classifier, synthetic_bscans):
    image = synthetic_bscans["healthy"]
    images = [image, image[::-1].copy(), np.vstack([image, image])]
    results = classifier.predict([build_bscan(image) for image in images])
    assert [(result.status, result.message) for result in results] == [
        ("ok", ""),
        ("unsure", "appears to be upside down"),
        ("unsure", "appears to contain several B-scans"),
    ]
