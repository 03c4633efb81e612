"""One model's predictions on one data set, and samples of them for the slower experiments."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from octviewer.analysis.service import AnalysisService, read_bscan_result
from octviewer.classification.bundle import ClassifierBundle
from octviewer.classification.classifier import Classifier
from octviewer.classification.results import BScanResult
from octviewer.core.arrays import BoolArray, Float32Array
from octviewer.core.errors import InputError
from octviewer.core.parallel import parallel_map
from trainer.data.manifest import Example
from trainer.evaluation.bootstrap import PatientBootstrap
from trainer.evaluation.plan import EvaluationPlan
from trainer.progress import ProgressReporter
from trainer.scoring import ScoredPredictions, analyze_examples, match_examples

_MAX_WORKERS = 12


@dataclass(frozen=True, eq=False)
class ModelPredictions:
    """The lists have an entry for each row of results.csv."""

    name: str
    classifier: Classifier
    examples: list[Example]
    results: list[BScanResult]
    scored: ScoredPredictions
    label_mask: BoolArray
    """The labels that may be predicted."""
    bootstrap: PatientBootstrap

    @property
    def target_labels(self) -> list[str]:
        return [example.label for example in self.examples]

    @property
    def accepted_rows(self) -> np.ndarray:
        return np.flatnonzero(self.scored.accepted)

    def stack_embeddings(self, rows: np.ndarray) -> Float32Array:
        """`rows` must have predictions."""
        return np.array([self.results[row].outputs["features"] for row in rows])


def predict_dataset(
    name: str,
    bundle: ClassifierBundle,
    examples: list[Example],
    plan: EvaluationPlan,
    device: str,
    reporter: ProgressReporter,
) -> ModelPredictions:
    labels = bundle.card.labels
    label_mask = np.ones(len(labels.names), bool)
    if plan.narrow:
        is_present = np.isin(labels.names, [example.label for example in examples])
        label_mask = np.asarray(labels.get_match_matrix()[is_present].any(0))
    classifier = Classifier(bundle, device, label_mask=label_mask).load()
    results = analyze_examples(classifier, examples, reporter, f"Scoring {name}", ("features",))
    rows = match_examples(results, examples)
    scored = ScoredPredictions.from_predictions(
        [row.label for row in rows], [result.prediction for result in results], labels
    )
    # Without a patient id, each file counts as one patient.
    patients = np.array([row.patient or f"/{row.path}" for row in rows])
    bootstrap = PatientBootstrap(patients, plan.seed)
    return ModelPredictions(name, classifier, rows, results, scored, label_mask, bootstrap)


def sample_balanced_rows(
    target_labels: Sequence[str], rows: Iterable[int], size: int, seed: int
) -> np.ndarray:
    """A random sample of `rows` with equal counts per label, until a label is exhausted."""
    shuffled = np.random.default_rng(seed).permutation(np.fromiter(rows, int))
    labels = np.array(target_labels)[shuffled]
    rank_in_label = np.zeros(len(shuffled))
    for label in set(labels):
        rank_in_label[labels == label] = np.arange(np.count_nonzero(labels == label))
    return np.sort(shuffled[np.argsort(rank_in_label, kind="stable")[:size]])


@dataclass(frozen=True, eq=False)
class Sample:
    predictions: ModelPredictions
    rows: np.ndarray
    reporter: ProgressReporter

    @property
    def target_labels(self) -> list[str]:
        return [self.predictions.examples[row].label for row in self.rows]

    @property
    def bootstrap(self) -> PatientBootstrap:
        return self.predictions.bootstrap[self.rows]

    def map_bscans[T](
        self,
        stage: str,
        function: Callable[[BScanResult, np.random.Generator], T],
        *,
        classify: bool = True,
    ) -> list[T]:
        """Read each B-scan again, with all network outputs if `classify`, and apply `function`.

        A B-scan's generator is seeded by its row, so every model gets the same random numbers.
        """
        predictions = self.predictions
        service = AnalysisService(predictions.classifier)

        def process_row(row: int) -> T:
            bscan_id = predictions.results[row].bscan_id
            result = service.analyze_bscan(bscan_id) if classify else read_bscan_result(bscan_id)
            if result.bscan is None:
                raise InputError(f"{bscan_id.path} can no longer be read")
            return function(result, np.random.default_rng([predictions.bootstrap.seed, row]))

        tracked_rows = self.reporter.track(self.rows, f"{stage} of {predictions.name}")
        return list(parallel_map(process_row, tracked_rows, max_workers=_MAX_WORKERS))
