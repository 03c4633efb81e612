"""Engines without a network, so that tests do not depend on the shipped weights."""

from functools import cache

import cv2
import numpy as np

from octviewer.analysis.service import AnalysisService
from octviewer.classification.bundle import load_classifier_bundle
from octviewer.classification.classifier import Classifier
from octviewer.inference.engine import Engine
from octviewer.preprocessing.transform import preprocess_bscan
from octviewer.scans.pixels import build_bscan
from octviewer.segmentation.bundle import load_segmentation_bundle
from octviewer.segmentation.segmenter import Segmenter
from tests.support.synthetic_images import draw_bscan, draw_fundus

_EXAMPLES = [
    ("NORMAL", lambda: draw_bscan(1)),
    ("DRUSEN", lambda: draw_bscan(2, drusen=(300, 350, 440))),
    ("DME", lambda: draw_bscan(3, cysts=(335, 365, 397, 430))),
    ("MH", lambda: draw_bscan(4, hole=True)),
    (None, lambda: draw_fundus(400)),
]
_MIN_OCT_CORRELATION = 0.4
_BOUNDARY_DEPTHS = np.array([0, 0.08, 0.35, 0.47, 0.56, 0.82, 0.9, 0.9, 1, 1])


@cache
def _get_example_inputs(settings):
    inputs = []
    for _, draw in _EXAMPLES:
        image, transform = preprocess_bscan(build_bscan(draw()), settings)
        inputs.append(settings.sample_input(image, transform.roi).ravel())
    return np.array(inputs)


class FakeEngine(Engine):
    """Predicts the label of the most correlated image in `_EXAMPLES`, with probability 0.999.

    An input that resembles no example B-scan is out of distribution. `batches` records the inputs.
    """

    def __init__(self, bundle, device="cpu"):
        self._card = bundle.card
        self.batches = []

    def run(self, batch, output_names=None):
        self.batches.append(batch)
        rows = [self._infer(image) for [image] in batch]
        names = [name for name in rows[0] if output_names is None or name in output_names]
        return {name: np.array([row[name] for row in rows], np.float32) for name in names}

    def _infer(self, image):
        examples = _get_example_inputs(self._card.preprocessing)
        correlations = np.corrcoef(image.ravel(), examples)[0, 1:]
        label = _EXAMPLES[correlations.argmax()][0]
        names = self._card.labels.names
        probabilities = np.full(len(names), 0.001 / (len(names) - 1))
        probabilities[names.index(label) if label in names else 0] = 0.999
        feature_map = np.abs(image[::4, ::4])
        y, x = np.indices(image[::16, ::16].shape)
        # A blob in a different column for each label.
        columns = np.linspace(0, x.max(), len(names))[:, None, None]
        return {
            "probabilities": probabilities,
            "heatmaps": np.exp(-((y - y.max() / 2) ** 2 + (x - columns) ** 2) / 8),
            "features": correlations,
            "quality": 0.8,
            "oct_score": label is not None and correlations.max() > _MIN_OCT_CORRELATION,
            "edge": feature_map / feature_map.max(),
            "attenuation": feature_map.mean(axis=1) / feature_map.max(),
            "speckle": feature_map,
        }


class FakeSegmentationEngine(Engine):
    """Thresholds the gray levels. Dark regions inside the retina are IRF; there is no other lesion.

    The ILM is the first bright row, and BM is the steepest fall below the RPE. The other boundaries
    lie at fixed fractions between them. `batches` records the inputs.
    """

    def __init__(self):
        self.batches = []

    def run(self, batch, output_names=None):
        self.batches.append(batch)
        rows = [self._infer(image) for [image] in batch]
        return {name: np.array([row[name] for row in rows], np.float32) for name in rows[0]}

    def _infer(self, image):
        smoothed = cv2.blur(image, (7, 3))
        depth = np.arange(len(image))[:, None]
        ilm = (smoothed > 80).argmax(axis=0)
        fall = np.where(depth > ilm + 30, np.roll(smoothed, 3, 0) - np.roll(smoothed, -3, 0), 0)
        bm = (fall * np.roll(smoothed, 5, 0) ** 2).argmax(axis=0)
        ilm, bm = (cv2.medianBlur(rows[None].astype(np.uint8), 21)[0] + 0.5 for rows in (ilm, bm))
        return {
            "boundaries": ilm + np.maximum(bm - ilm, 0) * _BOUNDARY_DEPTHS[:, None],
            "uncertainty": np.zeros((2, len(ilm))),
            "irf_logits": np.where((cv2.blur(image, (5, 5)) < 40) & (depth > ilm + 6), 20, -20),
            "shrm_logits": np.full_like(image, -20),
        }


def create_fake_classifier(bundle=None):
    bundle = bundle or load_classifier_bundle()
    return Classifier(bundle, "cpu", engine=FakeEngine(bundle))


def create_fake_segmenter(bundle=None):
    return Segmenter(bundle or load_segmentation_bundle(), "cpu", engine=FakeSegmentationEngine())


def create_fake_service(cache=None):
    return AnalysisService(create_fake_classifier(), cache, create_fake_segmenter())


def use_fake_engine(monkeypatch):
    """Make every Classifier and Segmenter in this process use a fake engine."""

    def create_engine(bundle, device):
        return FakeSegmentationEngine() if bundle.task == "segmentation" else FakeEngine(bundle)

    monkeypatch.setattr("octviewer.inference.devices.create_engine", create_engine)


def predict_only_normal(monkeypatch):
    """Make every FakeEngine predict NORMAL with confidence, whatever the B-scan shows."""
    infer = FakeEngine._infer

    def infer_normal(engine, image):
        is_normal = np.equal(engine._card.labels.names, "NORMAL")
        return infer(engine, image) | {"probabilities": np.where(is_normal, 0.992, 0.001)}

    monkeypatch.setattr(FakeEngine, "_infer", infer_normal)
