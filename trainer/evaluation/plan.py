"""The settings of an evaluation, shared by the command line and the Train workspace."""

from enum import StrEnum
from pathlib import Path
from typing import Literal

import msgspec

PLAN_FILENAME = "plan.json"
DEFAULT_SAMPLE_SIZE = 100
SAMPLE_SIZE_RANGE = 1, 1_000_000
SEGMENTATION_SPLITS = "test", "validation", "train", "all"


class Experiment(StrEnum):
    """The optional, slower analyses. Metrics, calibration and comparisons are always computed."""

    GALLERY = "gallery"
    DROPOUT = "dropout"
    ROBUSTNESS = "robustness"
    HEATMAPS = "heatmaps"
    EMBEDDING = "embedding"
    SURROGATES = "surrogates"
    COST = "cost"


EXPERIMENT_TITLES = {
    Experiment.GALLERY: "Error gallery",
    Experiment.DROPOUT: "MC dropout",
    Experiment.ROBUSTNESS: "Robustness",
    Experiment.HEATMAPS: "Heatmaps",
    Experiment.EMBEDDING: "t-SNE",
    Experiment.SURROGATES: "Auxiliary outputs",
    Experiment.COST: "Inference cost",
}
FLAG_DESCRIPTIONS = {
    "narrow": "restrict predictions to the data set’s labels",
    "shared_labels": "exclude labels that a model does not have",
    "identifiers": "report file names and unmasked images",
}


class EvaluationPlan(msgspec.Struct, frozen=True, kw_only=True):
    """The content of plan.json. The fields are named after the options of `octviewer evaluate`."""

    format_version: Literal[1] = 1
    data: str
    models: tuple[str, ...]
    """The first is the reference for comparisons."""
    against: str | None = None
    """An external data set."""
    experiments: tuple[Experiment, ...] = tuple(Experiment)
    sample: int = DEFAULT_SAMPLE_SIZE
    seed: int = 0
    narrow: bool = False
    shared_labels: bool = False
    identifiers: bool = False
    split: str | None = None
    """One of `SEGMENTATION_SPLITS`. By default `test`, or `all` if there is none."""
    axial_um: float | None = None
    """The axial pixel spacing of a mask set."""

    def to_arguments(self) -> list[str]:
        argv = [f"--data={self.data}", *(f"--model={model}" for model in self.models)]
        values = {"against": self.against, "split": self.split, "axial-um": self.axial_um}
        argv += [f"--{name}={value}" for name, value in values.items() if value]
        argv += [f"--{name.replace('_', '-')}" for name in FLAG_DESCRIPTIONS if getattr(self, name)]
        argv += [f"--sample={self.sample}", f"--seed={self.seed}"]
        return [*argv, "--experiments", *(self.experiments or ["none"])]


def read_plan(directory: Path) -> EvaluationPlan:
    return msgspec.json.decode((directory / PLAN_FILENAME).read_bytes(), type=EvaluationPlan)
