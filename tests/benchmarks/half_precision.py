"""The effect of float16, which CUDA uses, on the default model's predictions. It needs no GPU.

`python -m tests.benchmarks.half_precision DATA` uses the validation split of the model's recipe.
"""

import sys
from pathlib import Path

import numpy as np
import torch

from octviewer.classification.bundle import load_classifier_bundle
from octviewer.classification.classifier import Classifier
from octviewer.inference.engine import Engine
from octviewer.scans.loading import open_volume
from trainer.data.splits import split_examples
from trainer.recipe_files import load_recipe


class HalfPrecisionEngine(Engine):
    def __init__(self, bundle):
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self._module = bundle.load_module().to(self.device)

    @torch.inference_mode()
    def run(self, batch, output_names=None):
        outputs = self._module.forward_half_precision(torch.from_numpy(batch).to(self.device))
        return {name: output.cpu().numpy() for name, output in outputs.items()}


def main(data_path):
    bundle = load_classifier_bundle()
    classifiers = Classifier(bundle, "cpu"), Classifier(bundle, engine=HalfPrecisionEngine(bundle))
    rejected_count = 0
    rows = []
    for example in split_examples(data_path, load_recipe("physiospeck")):
        if example.split != "validation":
            continue
        bscan = open_volume(example.path).read_bscan(0)
        full, half = (classifier.predict([bscan])[0] for classifier in classifiers)
        if full.prediction and half.prediction:
            label_index = half.outputs["probabilities"].argmax()
            heatmaps = half.heatmap.ravel(), full.outputs["heatmaps"][label_index].ravel()
            difference = half.outputs["probabilities"] - full.outputs["probabilities"]
            rows.append(
                [
                    half.prediction.label != full.prediction.label,
                    half.status != full.status,
                    np.abs(difference).max(),
                    np.corrcoef(*heatmaps)[0, 1],
                ]
            )
        elif full.prediction:
            rejected_count += 1
    label_changes, status_changes, differences, correlations = np.transpose(rows)
    print(f"{len(rows)} B-scans: {label_changes.sum():.0f} change label,", end=" ")
    print(f"{status_changes.sum():.0f} change status, {rejected_count} more are rejected")
    print(f"probability difference: mean {differences.mean():.5f}, max {differences.max():.4f}")
    print(f"lowest heatmap correlation: {correlations.min():.4f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
