"""`octviewer evaluate` for segmentation bundles. It does not import torch."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec

from octviewer import __version__
from octviewer.core.errors import InputError
from octviewer.core.files import write_atomic, write_json
from octviewer.segmentation.bundle import SegmentationBundle, load_segmentation_bundle
from octviewer.segmentation.segmenter import Segmenter
from trainer.data.manifest import Example
from trainer.evaluation.bootstrap import RESAMPLE_COUNT
from trainer.evaluation.outputs import (
    METRICS_FILENAME,
    REPORT_FILENAME,
    escape_surrogates,
    stage_evaluation,
)
from trainer.evaluation.plan import EvaluationPlan
from trainer.evaluation.templates import render_template
from trainer.progress import ProgressReporter
from trainer.recipe_files import load_any_recipe
from trainer.segmentation import formatting
from trainer.segmentation.metrics import (
    DatasetMetrics,
    GroupMetrics,
    ModelMetrics,
    SegmentationMetrics,
)
from trainer.segmentation.recipe import SegmentationRecipe
from trainer.segmentation.scoring import BScanScore, estimate_metrics, score_examples
from trainer.segmentation.sources import Source, assign_split, read_sources


def evaluate_segmentation(
    plan: EvaluationPlan, output_directory: Path, device: str, *, write_progress: bool = False
) -> SegmentationMetrics:
    bundles = [load_segmentation_bundle(model) for model in plan.models]
    selections = select_evaluation_sets(plan, bundles)
    with stage_evaluation(plan, output_directory, write_progress=write_progress) as staged:
        directory, reporter = staged
        models = []
        for bundle in bundles:
            segmenter = Segmenter(bundle, device)
            datasets = {
                source.name: _evaluate_source(segmenter, source, split, plan, reporter)
                for source, split in selections
            }
            name = escape_surrogates(bundle.title)
            models.append(ModelMetrics(name, bundle.compute_version(), datasets))
        metrics = SegmentationMetrics(
            octviewer=__version__,
            seed=plan.seed,
            resamples=RESAMPLE_COUNT,
            axial_um=plan.axial_um,
            models=models,
        )
        report = render_template(
            "segmentation.html", formatting=formatting, **msgspec.structs.asdict(metrics)
        )
        write_atomic(directory / REPORT_FILENAME, report.encode())
        write_json(directory / METRICS_FILENAME, metrics)
    return metrics


def select_evaluation_sets(
    plan: EvaluationPlan, bundles: list[SegmentationBundle]
) -> list[tuple[Source, str]]:
    """Return each source with only the examples to score, and the name of their split.

    The first bundle's recipe defines the validation split, and adds to the shipped `mask_classes`.
    """
    if plan.against or plan.narrow or plan.shared_labels:
        raise InputError("--against, --narrow and --shared-labels apply only to classifiers")
    stored = bundles[0].card.recipe
    settings = {key: stored[key] for key in stored.keys() & {"validation_fraction", "mask_classes"}}
    recipe = load_any_recipe("segmentation", after=settings)
    assert isinstance(recipe, SegmentationRecipe)
    fraction = recipe.validation_fraction
    selections = []
    for source in read_sources(Path(plan.data), recipe.mask_classes):
        has_test_split = any(example.split == "test" for example in source.examples)
        split = plan.split or ("test" if has_test_split else "all")
        examples = [e for e in source.examples if split in ("all", assign_split(e, fraction))]
        if examples:
            selections.append((replace(source, examples=examples), split))
    if not selections:
        raise InputError(f"{plan.data} has no {plan.split} split")
    if plan.axial_um and sum(source.has_masks for source, _ in selections) > 1:
        raise InputError("the axial spacing applies to one mask set: select that set as the data")
    return selections


def _evaluate_source(
    segmenter: Segmenter,
    source: Source,
    split: str,
    plan: EvaluationPlan,
    reporter: ProgressReporter,
) -> DatasetMetrics:
    def estimate_group(group: list[BScanScore]) -> GroupMetrics:
        return estimate_metrics(group, source.classes, plan.seed, plan.axial_um)

    def estimate_by_label(group: list[BScanScore]) -> dict[str, GroupMetrics]:
        groups = _group_scores(group, lambda example: example.label)
        return {label: estimate_group(members) for label, members in groups.items()}

    scores = score_examples(segmenter, source, source.examples, reporter)
    if not scores:
        raise InputError(f"{source.name} has no readable B-scans")
    by_source = {} if source.has_masks else _group_scores(scores, lambda example: example.source)
    return DatasetMetrics(
        split=split,
        unreadable=len(source.examples) - len(scores),
        overall=estimate_group(scores),
        by_label=estimate_by_label(scores),
        by_source={name: estimate_by_label(group) for name, group in by_source.items()},
    )


def _group_scores(
    scores: list[BScanScore], get_key: Callable[[Example], str]
) -> dict[str, list[BScanScore]]:
    """Omit the scores whose key is empty."""
    groups = defaultdict(list)
    for score in scores:
        if key := get_key(score.example):
            groups[escape_surrogates(key)].append(score)
    return dict(sorted(groups.items()))
