"""Running an evaluation plan and writing its output directory."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from octviewer import __version__
from octviewer.core.errors import InputError
from octviewer.core.files import write_atomic, write_json
from octviewer.export.tables import write_results_csv
from trainer.evaluation import outputs
from trainer.evaluation.bootstrap import RESAMPLE_COUNT
from trainer.evaluation.classification import (
    compute_confusion_matrices,
    compute_roc_curves,
    estimate_classification,
)
from trainer.evaluation.experiments import run_experiments
from trainer.evaluation.gallery import render_gallery_images
from trainer.evaluation.inputs import EvaluationSet, load_models, read_evaluation_sets
from trainer.evaluation.metrics import (
    ClassificationMetrics,
    DatasetSummary,
    GeneralizationGap,
    MethodSummary,
    Metrics,
    ModelComparison,
    ModelMetrics,
)
from trainer.evaluation.plan import EvaluationPlan, Experiment
from trainer.evaluation.predictions import (
    ModelPredictions,
    Sample,
    predict_dataset,
    sample_balanced_rows,
)
from trainer.evaluation.report import render_report
from trainer.evaluation.uncertainty import evaluate_uncertainty
from trainer.progress import ProgressReporter
from trainer.scoring import get_group_masks

_Predictions = dict[str, list[ModelPredictions]]
"""Each model's predictions, by the key of the data set."""


def evaluate(
    plan: EvaluationPlan, output_directory: Path, device: str, *, write_progress: bool = False
) -> Metrics:
    """The output files replace those of a previous evaluation together, and only on success."""
    models = load_models(plan)
    datasets = read_evaluation_sets(plan, models)
    with outputs.stage_evaluation(plan, output_directory, write_progress=write_progress) as staged:
        staging_directory, reporter = staged
        predictions = {
            key: [
                predict_dataset(name, bundle, dataset.examples, plan, device, reporter)
                for name, bundle in models.items()
            ]
            for key, dataset in datasets.items()
        }
        metrics = _compute_metrics(plan, datasets, predictions, reporter)
        _write_outputs(staging_directory, plan, metrics, predictions, reporter)
    return metrics


def _compute_metrics(
    plan: EvaluationPlan,
    datasets: dict[str, EvaluationSet],
    predictions: _Predictions,
    reporter: ProgressReporter,
) -> Metrics:
    models = predictions["first"]
    first = models[0]
    if len({tuple(result.bscan_id for result in model.results) for model in models}) > 1:
        raise InputError("the scans changed while they were being scored")
    rows = sample_balanced_rows(first.target_labels, first.accepted_rows, plan.sample, plan.seed)
    sample_counts = Counter(first.examples[row].label for row in rows)
    sources = get_group_masks([example.source for example in first.examples])
    model_metrics = [_evaluate_model(Sample(m, rows, reporter), models, plan) for m in models]
    comparison, gap = _run_comparisons(predictions, reporter)
    return Metrics(
        **msgspec.structs.asdict(first.scored.compute_scores()),
        format_version=1,
        by_source={name: first.scored[mask].compute_scores() for name, mask in sources.items()},
        octviewer=__version__,
        method=MethodSummary(plan.seed, RESAMPLE_COUNT, plan.narrow, dict(sample_counts)),
        data={key: _summarize_dataset(datasets[key], predictions[key][0]) for key in datasets},
        models=model_metrics,
        comparison=comparison,
        gap=gap,
    )


def _summarize_dataset(dataset: EvaluationSet, predictions: ModelPredictions) -> DatasetSummary:
    return DatasetSummary(
        split=dataset.split,
        scans=len(predictions.results),
        patients=predictions.bootstrap.patient_count,
        scans_without_patient=sum(not example.patient for example in predictions.examples),
        unreadable=sum(not result.digest for result in predictions.results),
        labels=dict(Counter(predictions.target_labels)),
        excluded_labels=dataset.excluded_labels,
    )


def _evaluate_model(
    sample: Sample, all_models: list[ModelPredictions], plan: EvaluationPlan
) -> ModelMetrics:
    predictions = sample.predictions
    scored = predictions.scored
    bundle = predictions.classifier.bundle

    def estimate_by_group(names: Sequence[str]) -> dict[str, ClassificationMetrics]:
        return {
            name: estimate_classification(scored[mask], predictions.bootstrap[mask])
            for name, mask in get_group_masks(names).items()
        }

    experiments = run_experiments(sample, plan)
    dropout_probabilities = experiments.completed.pop(Experiment.DROPOUT, None)
    sample.reporter.set_stage(f"Confidence intervals of {predictions.name}")
    classification = estimate_classification(scored, predictions.bootstrap)
    return ModelMetrics(
        name=predictions.name,
        version=bundle.compute_version(),
        architecture=msgspec.to_builtins(bundle.card.architecture)["name"],
        label_groups=bundle.card.labels.families,
        temperature=bundle.card.calibration.temperature,
        overall=classification.overall,
        by_class=classification.by_class,
        confusion=compute_confusion_matrices(scored),
        roc=compute_roc_curves(scored),
        by_source=estimate_by_group([example.source for example in predictions.examples]),
        by_scanner=estimate_by_group([example.scanner for example in predictions.examples]),
        uncertainty=evaluate_uncertainty(predictions, all_models, dropout_probabilities),
        skipped=experiments.skip_reasons,
        **experiments.completed,
    )


def _run_comparisons(
    predictions: _Predictions, reporter: ProgressReporter
) -> tuple[ModelComparison | None, dict[str, GeneralizationGap] | None]:
    models = predictions["first"]
    if len(models) == len(predictions) == 1:
        return None, None
    reporter.set_stage("Comparing")
    from trainer.evaluation import comparison  # statsmodels is slow to import

    between_models = gaps = None
    if len(models) > 1:
        scored = {model.name: model.scored for model in models}
        paired_tests = comparison.run_paired_tests(scored, models[0].bootstrap)
        between_models = ModelComparison(paired_tests, comparison.analyze_variance(scored))
    if "second" in predictions:
        gaps = {
            primary.name: comparison.estimate_generalization_gap(primary, external)
            for primary, external in zip(models, predictions["second"], strict=True)
        }
    return between_models, gaps


def _write_outputs(
    directory: Path,
    plan: EvaluationPlan,
    metrics: Metrics,
    predictions: _Predictions,
    reporter: ProgressReporter,
) -> None:
    galleries = {}
    for model, model_metrics in zip(predictions["first"], metrics.models, strict=True):
        rows = np.array([entry.row for entry in model_metrics.gallery or ()], int)
        sample = Sample(model, rows, reporter)
        galleries[model.name] = render_gallery_images(sample, include_identifiers=plan.identifiers)
    reporter.set_stage("Writing the report")
    report = render_report(metrics, galleries, has_identifiers=plan.identifiers)
    write_atomic(directory / outputs.REPORT_FILENAME, report.encode(errors="backslashreplace"))
    first = predictions["first"][0]
    labels = first.scored.labels.names
    write_results_csv(directory / outputs.RESULTS_FILENAME, first.results, labels)
    outputs.write_predictions(directory / outputs.PREDICTIONS_FILENAME, predictions)
    write_json(directory / outputs.METRICS_FILENAME, metrics)
