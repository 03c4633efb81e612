"""Dispatch of the optional experiments. torch is imported only for those that need it."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.manifold import TSNE

from trainer.evaluation.gallery import find_worst_errors
from trainer.evaluation.heatmaps import evaluate_heatmaps
from trainer.evaluation.metrics import TsneEmbedding
from trainer.evaluation.plan import EXPERIMENT_TITLES, EvaluationPlan, Experiment
from trainer.evaluation.predictions import ModelPredictions, Sample, sample_balanced_rows
from trainer.evaluation.robustness import evaluate_robustness
from trainer.evaluation.uncertainty import predict_with_dropout

_MIN_TSNE_POINTS = 5
_TSNE_SAMPLE_SIZE = 1000

log = logging.getLogger(__name__)


class _NotApplicableError(Exception):
    """An experiment cannot run on this model or data set."""


@dataclass
class ExperimentResults:
    """Both are keyed by the experiment's name."""

    completed: dict[str, Any] = field(default_factory=dict)
    skip_reasons: dict[str, str] = field(default_factory=dict)


def run_experiments(sample: Sample, plan: EvaluationPlan) -> ExperimentResults:
    results = ExperimentResults()
    for experiment in plan.experiments:
        stage = f"{EXPERIMENT_TITLES[experiment]} of {sample.predictions.name}"
        sample.reporter.set_stage(stage)
        try:
            results.completed[experiment.value] = _run_experiment(experiment, sample, plan)
            log.info("%s: done", stage)
        except _NotApplicableError as error:
            results.skip_reasons[experiment.value] = str(error)
            log.info("%s: skipped, because %s", stage, error)
    return results


def _run_experiment(experiment: Experiment, sample: Sample, plan: EvaluationPlan) -> object:
    predictions = sample.predictions
    if experiment != Experiment.COST and not (predictions.accepted_rows.size and sample.rows.size):
        raise _NotApplicableError("no B-scan has a prediction")
    match experiment:
        case Experiment.GALLERY:
            return find_worst_errors(predictions)
        case Experiment.ROBUSTNESS:
            return evaluate_robustness(sample)
        case Experiment.HEATMAPS:
            return evaluate_heatmaps(sample)
        case Experiment.EMBEDDING:
            return _compute_tsne(predictions, max(plan.sample, _TSNE_SAMPLE_SIZE), plan.seed)
        case Experiment.DROPOUT:
            if not predictions.classifier.card.architecture.dropout:
                raise _NotApplicableError("the model has no dropout")
            return predict_with_dropout(predictions, plan.seed)
        case Experiment.SURROGATES:
            from trainer.evaluation.surrogates import evaluate_surrogates

            if not (correlations := evaluate_surrogates(sample)):
                raise _NotApplicableError("the model has no auxiliary outputs")
            return correlations
        case Experiment.COST:
            from trainer.evaluation.cost import measure_cost

            return measure_cost(predictions.classifier.bundle, predictions.classifier.device)


def _compute_tsne(predictions: ModelPredictions, sample_size: int, seed: int) -> TsneEmbedding:
    accepted_rows = predictions.accepted_rows
    rows = sample_balanced_rows(predictions.target_labels, accepted_rows, sample_size, seed)
    embeddings = predictions.stack_embeddings(rows)
    if len(np.unique(embeddings, axis=0)) < _MIN_TSNE_POINTS:
        raise _NotApplicableError(f"there are fewer than {_MIN_TSNE_POINTS} distinct B-scans")
    perplexity = min(30, (len(rows) - 1) / 3)
    points = TSNE(perplexity=perplexity, max_iter=500, random_state=seed).fit_transform(embeddings)
    x, y = points.astype(float).round(2).T.tolist()
    examples = [predictions.examples[row] for row in rows]
    labels = [example.label for example in examples]
    return TsneEmbedding(perplexity, x, y, labels, [example.scanner for example in examples])
