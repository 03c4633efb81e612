import os
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from octviewer.classification.bundle import load_classifier_bundle
from octviewer.classification.classifier import Classifier
from octviewer.phantom import volumes
from octviewer.phantom.parameters import replace_parameters
from octviewer.phantom.presets import load_preset
from octviewer.phantom.renderer import Renderer
from octviewer.scans.pixels import build_bscan
from tests.support.synthetic_images import draw_bscan
from tests.support.writers import SyntheticVolume

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # pytest-xdist already uses every core


@pytest.fixture(autouse=True)
def cache_directory(tmp_path_factory, monkeypatch):
    """Isolate each test from the user's cache and data directories."""
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: directory)
    monkeypatch.setattr("platformdirs.user_data_path", lambda *_, **__: directory / "data")
    return directory


@pytest.fixture(scope="session")
def classifier():
    return Classifier(load_classifier_bundle(), "cpu")


@pytest.fixture(scope="session")
def real_data():
    if not (directory := os.environ.get("OCTVIEWER_TEST_DATA")):
        pytest.skip("OCTVIEWER_TEST_DATA is not set")
    return Path(directory)


@pytest.fixture(scope="session")
def synthetic_bscans():
    return {
        "healthy": draw_bscan(1),
        "drusen": draw_bscan(2, drusen=(300, 350, 440)),
        "oedema": draw_bscan(3, cysts=(335, 365, 397, 430)),
    }


@pytest.fixture(scope="session")
def predicted_labels(classifier, synthetic_bscans):
    """The shipped model's label for each synthetic B-scan, which need not match its name."""
    results = classifier.predict([build_bscan(image) for image in synthetic_bscans.values()])
    labels = [result.prediction.label for result in results]
    assert len(set(labels)) == len(synthetic_bscans)
    return dict(zip(synthetic_bscans, labels, strict=True))


@pytest.fixture
def scan_directory(tmp_path, synthetic_bscans):
    """Three B-scans and an empty file."""
    directory = tmp_path / "scans"
    directory.mkdir()
    for name, image in synthetic_bscans.items():
        Image.fromarray(image).save(directory / f"{name}.png", compress_level=1)
    (directory / "empty.jpg").touch()
    return directory


@pytest.fixture(scope="session")
def visits():
    """Two 13-B-scan volumes of one simulated eye: with DME, and normal a year later."""

    def simulate_visit(pathology, year):
        parameters = replace_parameters(load_preset(), {"pathology": pathology})
        images = map(Renderer().render_image, volumes.get_volume_bscans(parameters, 13))
        return SyntheticVolume(
            np.stack(list(images)),
            volumes.render_fundus(parameters, 64),
            acquisition_date=date(year, 5, 6),
            axial_um=parameters.scan.axial_um,
            lateral_um=parameters.scan.lateral_um,
        )

    return simulate_visit("DME", 2023), simulate_visit("NORMAL", 2024)
