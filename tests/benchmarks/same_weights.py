"""The built-in heatmap against the grad-cam library on the same weights, both on all cores.

`python -m tests.benchmarks.same_weights DIRECTORY` samples 200 of its scans.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from pytorch_grad_cam import GradCAMPlusPlus

from octviewer.analysis.service import load_model
from octviewer.classification.library_cams import HookedNetwork
from octviewer.inference.engine import concatenate_outputs
from octviewer.scans.discovery import find_scans
from octviewer.scans.loading import open_volume


def run_grad_cam(bundle, inputs):
    hooked = HookedNetwork(bundle.load_module().network, bundle.card.architecture.list_layers()[-1])
    heatmaps = []
    labels = []
    start = time.perf_counter()
    with GradCAMPlusPlus(hooked, [hooked.target_layer]) as cam:
        cam.get_target_width_height = lambda _: hooked.map_shape[::-1]
        for batch in torch.from_numpy(inputs).split(8):
            heatmaps += list(cam(batch, None))
            labels += cam.outputs.argmax(1).tolist()
    return heatmaps, labels, time.perf_counter() - start


def main(directory):
    classifier = load_model(device="cpu").classifier
    paths = np.random.default_rng(0).permutation(list(find_scans([directory])))[:200]
    results = classifier.predict([open_volume(path).read_bscan(0) for path in paths])
    inputs = np.stack([result.model_input for result in results if result.prediction])
    count = len(inputs)
    start = time.perf_counter()
    with ThreadPoolExecutor(os.cpu_count()) as executor:
        outputs = concatenate_outputs(list(executor.map(classifier.engine.run, inputs[:, None])))
    engine_s = time.perf_counter() - start
    references, labels, library_s = run_grad_cam(classifier.bundle, inputs)
    match_count = (outputs["probabilities"].argmax(1) == labels).sum()
    pairs = zip(outputs["heatmaps"][range(count), labels], references, strict=True)
    correlation = min(np.corrcoef(heatmap.ravel(), cam.ravel())[0, 1] for heatmap, cam in pairs)
    print(
        f"{1000 * engine_s / count:.1f} ms per B-scan, grad-cam {1000 * library_s / count:.1f} ms"
    )
    print(f"{library_s / engine_s:.1f}×, lowest correlation {correlation:.4f}", end=", ")
    print(f"same label {match_count}/{count}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
