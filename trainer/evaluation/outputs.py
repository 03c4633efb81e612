"""Writing and reading an evaluation's directory. It does not import torch."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from octviewer.core.errors import InputError
from octviewer.core.output import check_output_file, stage_output_directory
from octviewer.export.tables import escape_csv_formula, write_csv
from trainer.audit.duplicates import DUPLICATES_FILENAME
from trainer.evaluation.metrics import Metrics
from trainer.evaluation.plan import EvaluationPlan
from trainer.progress import PROGRESS_FILENAME, ProgressReporter
from trainer.recipe_files import RECIPE_FILENAME

if TYPE_CHECKING:
    from trainer.evaluation.predictions import ModelPredictions

METRICS_FILENAME = "metrics.json"
RESULTS_FILENAME = "results.csv"
PREDICTIONS_FILENAME = "predictions.csv"
REPORT_FILENAME = "report.html"
_COLUMNS = [
    *("data", "model", "row", "path", "frame", "patient", "source", "scanner", "truth"),
    *("status", "label", "right", "confidence", "entropy"),
]
_CellKey = tuple[str, bool, str, str]
"""The model, whether matching is exact, the target label and the predicted label."""


@contextmanager
def stage_evaluation(
    plan: EvaluationPlan, directory: Path, *, write_progress: bool
) -> Iterator[tuple[Path, ProgressReporter]]:
    """Yield the staging directory whose files replace those in `directory`, and a reporter."""
    inputs = [Path(path) for path in (plan.data, plan.against) if path]
    with stage_output_directory(directory, "evaluate", inputs=inputs) as staging_directory:
        if write_progress:
            _check_progress_file(directory)
        yield staging_directory, ProgressReporter(directory if write_progress else None, bars=True)


def _check_progress_file(directory: Path) -> None:
    path = directory / PROGRESS_FILENAME
    check_output_file(path, "progress")
    if (
        any((directory / name).exists() for name in (RECIPE_FILENAME, DUPLICATES_FILENAME))
        and path.exists()
    ):
        raise InputError(f"{path} belongs to a training run or a study: choose another --out")


def write_predictions(path: Path, datasets: dict[str, list["ModelPredictions"]]) -> None:
    """One row for each data set, model and B-scan."""
    runs = [(dataset, model) for dataset, models in datasets.items() for model in models]
    labels = list(dict.fromkeys(label for _, model in runs for label in model.scored.labels.names))
    rows = (
        [dataset, escape_csv_formula(model.name), row, *cells]
        for dataset, model in runs
        for row, cells in enumerate(_format_rows(model, labels))
    )
    write_csv(path, [*_COLUMNS, *(f"p_{label}" for label in labels), "under_triaged"], rows)


def _format_rows(model: "ModelPredictions", labels: list[str]) -> Iterator[list[object]]:
    scored = model.scored
    rows = zip(model.results, model.examples, scored.correct, scored.under_triaged, strict=True)
    for result, example, is_correct, is_under_triaged in rows:
        texts = example.patient, example.source, example.scanner, example.label
        label = ""
        values: list[float | None] = [None] * (2 + len(labels))
        if prediction := result.prediction:
            label = prediction.label
            probabilities = dict(zip(scored.labels.names, prediction.probabilities, strict=True))
            values = [prediction.confidence, prediction.entropy, *map(probabilities.get, labels)]
        yield [
            *result.bscan_id,
            *map(escape_csv_formula, texts),
            result.status,
            escape_csv_formula(label),
            int(is_correct),
            *("" if value is None else f"{value:.6f}" for value in values),
            int(is_under_triaged),
        ]


@dataclass(frozen=True)
class Evaluation:
    metrics: Metrics
    _cell_paths: dict[_CellKey, list[Path]]

    def get_cell_paths(
        self, model: str, target: str, predicted: str | None, *, exact: bool
    ) -> list[Path]:
        """The distinct files in one cell of a confusion matrix."""
        model, target, predicted = map(escape_csv_formula, (model, target, predicted or ""))
        return list(dict.fromkeys(self._cell_paths.get((model, exact, target, predicted), ())))


def read_metrics(path: Path) -> Metrics:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Metrics)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def read_evaluation(directory: Path) -> Evaluation:
    cell_paths: defaultdict[_CellKey, list[Path]] = defaultdict(list)
    with (directory / PREDICTIONS_FILENAME).open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            if row["data"] == "first":
                path = Path(_unescape_surrogates(row["path"]))
                hierarchical_label = row["truth" if row["right"] == "1" else "label"]
                cell_paths[row["model"], False, row["truth"], hierarchical_label].append(path)
                cell_paths[row["model"], True, row["truth"], row["label"]].append(path)
    return Evaluation(read_metrics(directory / METRICS_FILENAME), dict(cell_paths))


def escape_surrogates(name: object) -> str:
    """Escape the bytes of a file name that is not UTF-8, for JSON. CSV files use the same form."""
    return str(name).encode(errors="backslashreplace").decode()


def _unescape_surrogates(text: str) -> str:
    return re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda match: chr(int(match[1], 16)), text)
