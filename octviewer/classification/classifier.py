"""The preprocessing and inference stages of classification."""

from collections.abc import Collection, Sequence
from itertools import compress
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from octviewer.classification.bundle import ClassifierBundle
from octviewer.classification.results import (
    BScanId,
    BScanResult,
    Status,
    make_prediction,
)
from octviewer.core.arrays import BoolArray, Float32Array
from octviewer.inference.devices import BundleRunner
from octviewer.inference.engine import Engine
from octviewer.networks.settings import INPUT_FAULTS
from octviewer.preprocessing.transform import (
    NotOctError,
    check_scan_pattern,
    preprocess_bscan,
)
from octviewer.scans.volume import BScan

_REQUIRED_OUTPUTS = (
    "probabilities",
    "heatmaps",
    "quality",
    "oct_score",
    "findings",
    "input_faults",
)
_INPUT_FAULT_THRESHOLD = 0.7
"""Chosen on validation B-scans: at 0.5, narrow fields of view are reported as crops."""
_FINDING_THRESHOLD = 0.5
_DESCRIPTIONS = {
    "upside_down": "appears to be upside down",
    "stacked": "appears to contain several B-scans",
    "cropped": "appears to be cropped or not macular",
    "ERM": "epiretinal membrane",
    "RVO": "retinal vein occlusion",
}


class Classifier(BundleRunner[ClassifierBundle]):
    """`label_mask` restricts predictions to the labels where it is True."""

    def __init__(
        self,
        bundle: ClassifierBundle,
        device: str = "auto",
        *,
        engine: Engine | None = None,
        label_mask: BoolArray | None = None,
    ) -> None:
        super().__init__(bundle, device, engine=engine)
        self.card = bundle.card
        self.label_mask = None if label_mask is None or label_mask.all() else label_mask

    def predict(
        self, bscans: Sequence[BScan], outputs: Collection[str] | None = None
    ) -> list[BScanResult]:
        """Classify B-scans that are in memory. The results' `bscan_id` has an empty path."""
        results = [
            self.preprocess(BScanResult(BScanId(Path(), index), Status.PENDING, bscan=bscan))
            for index, bscan in enumerate(bscans)
        ]
        return self.infer(results, outputs)

    def preprocess(self, result: BScanResult) -> BScanResult:
        """Add `model_input` and `transform` to a pending result, or reject its image."""
        bscan = result.bscan
        if result.status != Status.PENDING or bscan is None:
            return result
        result = replace(result, bundle=self.bundle)
        settings = self.card.preprocessing
        try:
            if result.volume:
                check_scan_pattern(result.volume)
            image, transform = preprocess_bscan(bscan, settings)
        except NotOctError as error:
            return replace(result, status=Status.NOT_OCT, message=str(error))
        model_input = settings.normalize(settings.sample_input(image, transform.roi))
        return replace(result, model_input=model_input, transform=transform)

    def infer(
        self, results: Sequence[BScanResult], outputs: Collection[str] | None = None
    ) -> list[BScanResult]:
        """Classify the preprocessed results as one batch, and pass the others through.

        `outputs` names the network outputs to keep in each result (default: all).
        """
        inputs = {
            index: result.model_input
            for index, result in enumerate(results)
            if result.model_input is not None
        }
        classified = list(results)
        if inputs:
            names = None if outputs is None else {*outputs, *_REQUIRED_OUTPUTS}
            arrays = self.run_network(np.stack(list(inputs.values())), names)
            for row, index in enumerate(inputs):
                values = {name: array[row] for name, array in arrays.items()}
                classified[index] = self._postprocess(results[index], values, outputs)
        return classified

    def run_network(
        self, batch: Float32Array, output_names: Collection[str] | None = None
    ) -> dict[str, Float32Array]:
        """The engine's outputs, with `label_mask` applied to the probabilities."""
        arrays = self.engine.run(batch, output_names)
        if self.label_mask is not None and "probabilities" in arrays:
            arrays["probabilities"] = mask_probabilities(arrays["probabilities"], self.label_mask)
        return arrays

    def _postprocess(
        self, result: BScanResult, values: dict[str, Float32Array], outputs: Collection[str] | None
    ) -> BScanResult:
        calibration = self.card.calibration
        if "oct_score" in values and values["oct_score"] < calibration.not_oct_below:
            message = "does not look like a retinal B-scan"
            return replace(
                result, status=Status.NOT_OCT, message=message, transform=None, model_input=None
            )
        prediction = make_prediction(values["probabilities"], self.card.labels, calibration)
        notes = _describe_detections(
            INPUT_FAULTS, values.get("input_faults"), _INPUT_FAULT_THRESHOLD
        )
        if notes:
            prediction = replace(prediction, unsure=True)
        elif prediction.label != self.card.labels.healthy:
            notes = _describe_detections(
                self.card.architecture.findings, values.get("findings"), _FINDING_THRESHOLD
            )
        return replace(
            result,
            message="; ".join(notes),
            status=Status.UNSURE if prediction.unsure else Status.OK,
            prediction=prediction,
            quality=float(values["quality"]) if "quality" in values else None,
            heatmap=values["heatmaps"][values["probabilities"].argmax()],
            outputs={name: values[name] for name in values if outputs is None or name in outputs},
        )


def _describe_detections(
    names: Sequence[str], probabilities: Float32Array | None, threshold: float
) -> list[str]:
    if probabilities is None:
        return []
    detected = compress(names, probabilities >= threshold)
    return [_DESCRIPTIONS.get(name, name) for name in detected]


def mask_probabilities(probabilities: np.ndarray, label_mask: BoolArray) -> np.ndarray:
    """Renormalize the last axis over the labels where `label_mask` is True."""
    masked = np.maximum(probabilities, 1e-38) * label_mask
    return np.asarray(masked / masked.sum(-1, keepdims=True))
