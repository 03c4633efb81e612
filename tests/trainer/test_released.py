"""Backward compatibility, on the files in tests/released that earlier releases wrote."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from octviewer.classification.bundle import load_classifier_bundle
from octviewer.cli.main import main
from octviewer.inference.engine import OnnxEngine
from octviewer.inference.torch_engine import TorchEngine
from octviewer.phantom.presets import load_preset

RELEASED = Path(__file__).parents[1] / "released"


def test_format_1_bundle_weights_match_onnx_export():
    bundle = load_classifier_bundle(RELEASED / "bundle-1")
    batch = np.random.default_rng(0).standard_normal((1, 1, 32, 64), np.float32)
    expected = OnnxEngine(bundle).run(batch)
    actual = TorchEngine(bundle, "cpu").run(batch)
    for name in ("probabilities", "heatmaps", "quality", "edge"):
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-4)


@pytest.mark.usefixtures("no_export")
def test_format_1_checkpoint_resumes(data, tmp_path):
    run = shutil.copytree(RELEASED / "run-1", tmp_path / "run")
    [first] = torch.load(run / "checkpoint.pt")["history"]
    options = ["--data", data, "--recipe", run / "recipe.json", "--out", run, "--resume"]
    assert main(["train", *map(str, options)]) == 0
    history = torch.load(run / "checkpoint.pt")["history"]
    assert (history[0], len(history)) == (first, 2)


def test_format_1_preset_loads():
    phantom = load_preset(RELEASED / "preset-1.toml")
    assert (phantom.pathology, phantom.noise.frames) == ("CNV", 4)
