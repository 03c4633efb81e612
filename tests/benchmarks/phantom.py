"""Phantom benchmarks: `python -m tests.benchmarks.phantom [PART...]`.

The parts are speed, recognition, maps and fit; the default is all of them.
"""

import argparse
import time

import cv2
import numpy as np

from octviewer.classification.bundle import load_classifier_bundle
from octviewer.classification.classifier import Classifier
from octviewer.phantom.parameters import PARAMETERS, Pathology, replace_parameters
from octviewer.phantom.presets import load_preset
from octviewer.phantom.renderer import Renderer
from octviewer.phantom.sampling import sample_eyes
from tests.phantom import measurements


def measure_render_ms(renderer, phantoms):
    """Return the median CPU time, which is insensitive to other processes."""
    times = []
    for phantom in phantoms:
        start = time.process_time()
        renderer.render_image(phantom)
        times.append(time.process_time() - start)
    return 1000 * np.median(times)


def benchmark_speed(options):
    cv2.setNumThreads(1)
    for pathology in (Pathology.NORMAL, Pathology.DME):
        phantom = replace_parameters(load_preset(options.preset), {"pathology": pathology})
        renderer = Renderer()
        groups = {}
        uncached_ms = measure_render_ms(
            renderer, [replace_parameters(phantom, {"seed": seed}) for seed in range(1, 16)]
        )
        for key, parameter in PARAMETERS.items():
            is_continuous = parameter.has_closed_range and not parameter.is_integer
            if (is_continuous or key == "optics.passes") and not key.startswith("variation"):
                value = parameter.get_value(phantom)
                step = (parameter.maximum - parameter.minimum) / (200 if is_continuous else 1)
                step *= 1 if value + step <= parameter.maximum else -1
                perturbed = replace_parameters(phantom, {key: value + step})
                renderer.render_image(phantom)
                ms = measure_render_ms(renderer, [perturbed, phantom] * 4)
                groups.setdefault(parameter.groups[0], []).append((ms, key))
        times = np.array([ms for group in groups.values() for ms, _ in group])
        print(
            f"{pathology}: uncached {uncached_ms:.1f} ms, median {np.median(times):.1f} ms; "
            f"{np.sum(5 * times <= uncached_ms)} of {len(times)} are 5× faster. Slowest:"
        )
        for ms, key in map(max, groups.values()):
            print(f"  {key:36}{ms:5.1f} ms {1000 / ms:5.0f}/s {uncached_ms / ms:5.1f}×")


def benchmark_recognition(options):
    classifier = Classifier(load_classifier_bundle(options.model), "cpu")
    preset = load_preset(options.preset)
    for pathology in Pathology:
        counts = measurements.count_predictions(
            classifier, preset, pathology, options.count, options.seed
        )
        label_group = classifier.card.labels.families.get(pathology, ())
        correct_count = sum(counts[label] for label in {pathology, *label_group})
        print(f"{pathology:7}{correct_count / options.count:5.0%}  {dict(counts)}")


def benchmark_maps(options):
    cases = [("calibration", {"noise.frames": frames}) for frames in (1, 4, 16)]
    for name, values in [*cases, ("spectralis", {}), ("cirrus", {}), ("optovue", {})]:
        eyes = list(
            sample_eyes(replace_parameters(load_preset(name), values), 5, options.seed, values)
        )
        print(name, values or "")
        for measure in (
            measurements.measure_attenuation_ratios,
            measurements.measure_speckle_ratios,
        ):
            ratios = [measure(eye) for eye in eyes]
            shared = {k: [r[k] for r in ratios] for k in ratios[0] if all(k in r for r in ratios)}
            spans = (f"{layer} {min(v):.2f}–{max(v):.2f}" for layer, v in shared.items())
            print(f"  {measure.__name__}:", ", ".join(spans))


def benchmark_fit(options):
    preset = load_preset(options.preset)
    for title, same_eye in (("The same eye", True), ("An unknown eye", False)):
        trials = []
        start = time.process_time()
        for target in sample_eyes(preset, 10, options.seed):
            initial = measurements.reset_scanner_parameters(target, preset) if same_eye else preset
            trials.append(measurements.measure_fit_errors(initial, target))
        print(f"{title}, {(time.process_time() - start) / 10:.1f} s a fit. Median absolute error:")
        for key in trials[0]:
            before, after = np.median([trial[key] for trial in trials], axis=0)
            print(f"  {key:28}{before:8.3f} before{after:8.3f} after")


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("benchmark_"): part
        for part in (benchmark_speed, benchmark_recognition, benchmark_maps, benchmark_fit)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--preset", default="spectralis")
    parser.add_argument("--model")
    parser.add_argument("--count", type=int, default=50, help="eyes of each pathology")
    parser.add_argument("--seed", type=int, default=2027)
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](options)
