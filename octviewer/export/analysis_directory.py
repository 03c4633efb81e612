"""The output of `analyze`: results.csv, eyes.csv and maps.h5, which are replaced as one set."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from octviewer.analysis.directory import MeasuredVolume
from octviewer.classification.labels import Labels
from octviewer.classification.results import BScanId, BScanResult
from octviewer.core.files import create_hdf5
from octviewer.core.output import stage_output_directory
from octviewer.export.tables import write_eyes_csv, write_results_csv
from octviewer.measurement.summary import MeasurementSummary
from octviewer.physics.intensity_model import IntensityModel
from octviewer.segmentation.classes import CLASS_NAMES
from octviewer.segmentation.result import BScanSegmentation

if TYPE_CHECKING:
    import h5py

RESULTS_FILE = "results.csv"
_MAPS_FORMAT_VERSION = 1


def write_analysis(
    directory: Path,
    items: Iterable[BScanResult | MeasuredVolume],
    labels: Labels,
    *,
    inputs: Iterable[Path] = (),
    save_maps: bool = False,
    intensity_model: IntensityModel | None = None,
) -> list[BScanResult]:
    """Returns the results without their maps. `directory` is checked before `items` is consumed."""
    rows = []
    summaries: dict[BScanId, MeasurementSummary] = {}
    with stage_output_directory(directory, "analyze", inputs=inputs) as staging:
        if save_maps:
            items = _write_maps(staging / "maps.h5", items, intensity_model)
        for item in items:
            if isinstance(item, MeasuredVolume):
                summaries[item.bscan_id] = item.summary
            else:
                rows.append(item.drop_details())
        write_results_csv(staging / RESULTS_FILE, rows, labels.names)
        write_eyes_csv(staging / "eyes.csv", rows, labels, summaries)
    return rows


def _write_maps(
    path: Path, items: Iterable[BScanResult | MeasuredVolume], default_model: IntensityModel | None
) -> Iterator[BScanResult | MeasuredVolume]:
    """Pass `items` through. Each group is named by its row index in results.csv."""

    has_prediction: list[bool] = []
    models: set[IntensityModel] = set()
    with create_hdf5(path) as file:
        file.attrs["format_version"] = _MAPS_FORMAT_VERSION
        file.attrs["segmentation_classes"] = CLASS_NAMES
        for item in items:
            if isinstance(item, MeasuredVolume):
                first_row = len(has_prediction) - len(item.segmentations)
                for row, segmentation in enumerate(item.segmentations, first_row):
                    if has_prediction[row]:
                        _write_segmentation(file.require_group(str(row)), segmentation)
            else:
                if item.maps:
                    _write_result_maps(file.create_group(str(len(has_prediction))), item)
                if item.intensity_model:
                    models.add(item.intensity_model)
                has_prediction.append(item.prediction is not None)
            yield item
        if default_model:
            file.attrs.update(_get_attributes(models or [default_model]))


def _write_result_maps(group: "h5py.Group", result: BScanResult) -> None:
    """NaN is stored as 0."""
    for name, values in result.maps.items():
        group[name] = np.where(np.isnan(values), np.float32(0), values)
        means = result.layer_means.get(name, {})
        group[name].attrs.update({f"mean_{layer}": mean for layer, mean in means.items()})
    if result.intensity_model:
        group.attrs.update(_get_attributes([result.intensity_model]))


def _write_segmentation(group: "h5py.Group", segmentation: BScanSegmentation) -> None:
    classes = segmentation.to_class_map()
    group.create_dataset("segmentation", data=classes, compression="gzip", compression_opts=1)
    for name, rows in segmentation.boundaries.rows.items():
        group[f"boundaries/{name}"] = rows


def _get_attributes(models: Collection[IntensityModel]) -> dict[str, str]:
    """A file can specify its own intensity scale, so `models` can differ between rows."""
    values = {
        "assumptions": {model.format_description() for model in models},
        "attenuation_unit": {model.attenuation_unit for model in models},
    }
    return {name: texts.pop() if len(texts) == 1 else "by row" for name, texts in values.items()}
