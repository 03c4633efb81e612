"""The result for one B-scan, and the prediction that it contains."""

from collections.abc import Iterable, Iterator
from datetime import date
from enum import StrEnum
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from octviewer.classification.bundle import ClassifierBundle
from octviewer.classification.card import Calibration
from octviewer.classification.labels import Labels
from octviewer.core.arrays import Float32Array
from octviewer.physics.intensity_model import IntensityModel
from octviewer.preprocessing.transform import InputTransform
from octviewer.scans.loading import locate_frame
from octviewer.scans.volume import BScan, Laterality, Patient, V1Series, Volume
from octviewer.segmentation.fluid import FluidScore
from octviewer.segmentation.result import BScanSegmentation


class Status(StrEnum):
    OK = "ok"
    UNSURE = "unsure"
    NOT_OCT = "not_oct"
    ERROR = "error"
    PENDING = "pending"
    """Not analyzed yet. It is never written to a file."""


class Prediction(Struct, frozen=True, gc=False):
    label: str
    confidence: float
    """The probability that `label` is a hierarchical match of the ground truth."""
    entropy: float
    """Normalized: 0 for a one-hot distribution, 1 for a uniform one."""
    probabilities: tuple[float, ...]
    unsure: bool


def make_prediction(
    probabilities: np.ndarray, labels: Labels, calibration: Calibration
) -> Prediction:
    p = probabilities.astype(np.float64)
    label_index = int(p.argmax())
    label = labels.names[label_index]
    confidence = min(float(p @ labels.get_match_matrix()[:, label_index]), 1.0)
    is_healthy = label == labels.healthy
    threshold = calibration.healthy_unsure_below if is_healthy else calibration.unsure_below
    entropy = abs(float(p @ np.log(np.maximum(p, 1e-30)) / np.log(len(p))))
    # A group label's probability does not support a less urgent subtype, to avoid under-triage.
    is_less_urgent = labels.urgency.index(label) > labels.urgency.index(labels.get_group(label)[0])
    support = float(p[label_index]) if is_less_urgent else confidence
    return Prediction(label, confidence, entropy, tuple(p.tolist()), support < threshold)


class BScanId(NamedTuple):
    path: Path
    frame: int = 0
    """The index within the file, counted through all of its volumes."""


class VolumeInfo(NamedTuple):
    """The metadata of a volume that a list shows. It contains no patient fields."""

    first_frame: int = 0
    bscan_count: int = 1
    laterality: Laterality | None = None
    acquisition_date: date | None = None
    v1_series: V1Series | None = None


FileLayout = tuple[VolumeInfo, ...]
SINGLE_IMAGE_LAYOUT: FileLayout = (VolumeInfo(),)


def get_file_layout(volumes: Iterable[Volume]) -> FileLayout:
    layout = tuple(
        VolumeInfo(
            volume.first_frame,
            volume.bscan_count,
            volume.laterality,
            volume.acquisition_date,
            volume.v1_series,
        )
        for volume in volumes
    )
    return SINGLE_IMAGE_LAYOUT if layout == SINGLE_IMAGE_LAYOUT else layout  # shared to save memory


class BScanResult(Struct, frozen=True, gc=False):
    """Everything known about one B-scan. Each stage of the analysis fills in more fields."""

    bscan_id: BScanId
    status: Status
    message: str = ""
    prediction: Prediction | None = None
    """None unless `status` is `ok` or `unsure`."""
    quality: float | None = None
    """None without a prediction, or if the model has no quality head."""
    layout: FileLayout = SINGLE_IMAGE_LAYOUT
    digest: bytes = b""
    """A hash of the pixels. Empty if they could not be read."""
    patient: Patient = Patient()
    fluid: FluidScore | None = None
    """None until the B-scan has been segmented, which needs a prediction."""

    # The details, which are present only where they were requested.
    maps: dict[str, Float32Array] = {}
    """`heatmap`, `speckle` and `attenuation`, each spanning the whole original image."""
    layer_means: dict[str, dict[str, float]] = {}
    """For `speckle` and `attenuation`, the mean in each segmentation class."""
    intensity_model: IntensityModel | None = None
    """The one used for `speckle` and `attenuation`."""
    outputs: dict[str, Float32Array] = {}
    """The network's outputs by name. `transform` maps the spatial ones to the image."""
    heatmap: Float32Array | None = None
    """The predicted label's heatmap, at feature map resolution."""
    segmentation: BScanSegmentation | None = None
    """The network's, before any correction from neighboring B-scans or by the user."""
    transform: InputTransform | None = None
    model_input: Float32Array | None = None
    bundle: ClassifierBundle | None = None
    volume: Volume | None = None
    bscan: BScan | None = None

    @property
    def volume_info(self) -> VolumeInfo:
        last = self.layout[-1]
        if self.bscan_id.frame >= last.first_frame:  # also an error for a frame that was removed
            return last
        return locate_frame(self.layout, self.bscan_id.frame)[0]

    @property
    def bscan_index(self) -> int:
        return self.bscan_id.frame - self.volume_info.first_frame

    @property
    def is_known_oct(self) -> bool:
        """Any other image may be a letter or a printout that shows a patient's name."""
        return bool(self.prediction or (self.volume and self.volume.pattern))

    @property
    def is_segmentation_pending(self) -> bool:
        return self.prediction is not None and self.fluid is None

    def drop_details(self) -> "BScanResult":
        """A copy that references no arrays, for long lists."""
        return BScanResult(
            self.bscan_id,
            self.status,
            self.message,
            self.prediction,
            self.quality,
            self.layout,
            self.digest,
            self.patient,
            self.fluid,
        )


def group_by_volume(results: Iterable[BScanResult]) -> Iterator[list[BScanResult]]:
    """`results` must be in file and frame order."""
    groups = groupby(results, lambda result: (result.bscan_id.path, result.volume_info))
    return (list(group) for _, group in groups)
