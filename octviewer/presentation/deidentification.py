"""The de-identification filter, applied to the data that a view or an export receives.

A consumer takes a `PrivacyFilter` and passes each value through it. `deidentify` raises TypeError
for a type without a rule, so new data cannot bypass it unnoticed.
"""

from dataclasses import replace
from functools import singledispatch
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from msgspec import structs

from octviewer.analysis.volume import VolumeAnalysis
from octviewer.classification.aggregation import VolumePrediction
from octviewer.classification.results import BScanId, BScanResult, FileLayout, Status
from octviewer.preprocessing.retina import resample
from octviewer.presentation.burned_in_text import find_text_free_retina, mask_burned_in_text
from octviewer.presentation.scene import Scene
from octviewer.presentation.worklist import WorklistItem
from octviewer.scans.volume import BScan, Patient, Volume
from octviewer.storage.annotations import Annotations, Caliper, Note

_NO_PATIENT = Patient()
_MASK_NOTE = "de-identified: only the retina is shown, because text may be burned in elsewhere"


class PrivacyFilter(Protocol):
    def __call__[T](self, value: T, /) -> T: ...


def keep_identifiers[T](value: T, /) -> T:
    return value


def deidentify[T](value: T, /) -> T:
    """A copy of `value` without names, IDs, dates, file names, notes or burned-in text."""
    return _deidentify(value)


@singledispatch
def _deidentify(value: Any) -> Any:
    raise TypeError(f"no de-identification rule for {type(value).__name__}")


@_deidentify.register
def _deidentify_none(value: None) -> None:
    return None


@_deidentify.register
def _deidentify_image(image: np.ndarray) -> np.ndarray:
    return mask_burned_in_text(image)


@_deidentify.register
def _deidentify_volume(volume: Volume) -> Volume:
    """The fundus image is removed: it may have text anywhere, and its vessels are a biometric."""
    return replace(
        volume,
        patient=_NO_PATIENT,
        acquisition_date=None,
        study_uid=None,
        read_bscan=lambda index: _mask_bscan(volume.read_bscan(index)),
        read_fundus=None,
        notes=(*volume.notes, _MASK_NOTE),
    )


@_deidentify.register
def _deidentify_analysis(analysis: VolumeAnalysis) -> VolumeAnalysis:
    return replace(
        analysis,
        volume=deidentify(analysis.volume),
        fundus=None,
        results=[deidentify(result) for result in analysis.results],
        prediction=deidentify(analysis.prediction),
    )


@_deidentify.register
def _deidentify_result(result: BScanResult) -> BScanResult:
    """`bscan_id` is kept to locate the B-scan, and must not be displayed.

    The pixels are removed if they are not known to be OCT, or if no retina is found.
    """
    bscan = _mask_bscan(result.bscan) if result.bscan and result.is_known_oct else None
    return structs.replace(
        result,
        # An error message can contain a file name.
        message="" if result.status == Status.ERROR else result.message,
        layout=_remove_dates(result.layout),
        patient=_NO_PATIENT,
        volume=deidentify(result.volume),
        bscan=bscan if bscan and np.ptp(bscan.values) else None,
        model_input=None,
    )


@_deidentify.register
def _deidentify_prediction(prediction: VolumePrediction) -> VolumePrediction:
    message = "" if prediction.status == Status.ERROR else prediction.message
    return replace(prediction, key_result=deidentify(prediction.key_result), message=message)


@_deidentify.register
def _deidentify_item(item: WorklistItem) -> WorklistItem:
    """The copy is for display and export only: its `results` have the title as their path."""
    title = f"Scan {item.position[0] + 1}"
    path = Path(title)
    layout = _remove_dates(item.results[0].layout)
    results = [
        structs.replace(
            result,
            bscan_id=BScanId(path, result.bscan_id.frame),
            message="",
            layout=layout,
            patient=_NO_PATIENT,
        )
        for result in item.results
    ]
    return replace(
        item,
        results=results,
        prediction=deidentify(item.prediction),
        directory="",
        file_name=title,
        tooltip_path=title,
        patient=_NO_PATIENT,
        acquisition_date=None,
        search_text="",
        annotations=deidentify(item.annotations),
    )


@_deidentify.register
def _deidentify_annotations(annotations: Annotations) -> Annotations:
    marks = tuple(
        structs.replace(mark, name="") if isinstance(mark, Caliper) else mark
        for mark in annotations.marks
    )
    return replace(
        annotations,
        note=None,
        reviewed_at=None,
        marks=marks,
        unverified_types=annotations.unverified_types - {Note},
    )


@_deidentify.register
def _deidentify_scene(scene: Scene) -> Scene:
    """Overlays are computed from the original pixels, so they are masked too."""
    result = deidentify(scene.result)
    if scene.image is None:
        return replace(scene, result=result)
    if result.bscan is None:
        return replace(scene, result=result, image=np.zeros_like(scene.image), overlay=None)
    visible_pixels = find_text_free_retina(scene.image)
    color_indices = scene.color_indices
    if color_indices is not None:
        is_safe = resample(visible_pixels.astype(np.float32), color_indices.shape[::-1]) > 0.99
        color_indices = np.where(is_safe, color_indices, np.uint8(0))
    return replace(
        scene,
        result=result,
        image=result.bscan.values,
        color_indices=color_indices,
        visible_pixels=visible_pixels,
    )


def _mask_bscan(bscan: BScan) -> BScan:
    return BScan(deidentify(bscan.to_uint8()), 0, 255)


def _remove_dates(layout: FileLayout) -> FileLayout:
    return tuple(info._replace(acquisition_date=None) for info in layout)
