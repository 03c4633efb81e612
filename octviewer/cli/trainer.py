"""The full edition's commands: `train`, `evaluate`, `audit` and `ablate`.

Modules that import torch are imported after the options are validated, so errors appear at once.
"""

from argparse import Namespace
from collections import Counter
from itertools import groupby

from octviewer.core.errors import InputError
from trainer.ablation.study import load_study, plan_trials
from trainer.evaluation.plan import FLAG_DESCRIPTIONS, EvaluationPlan, Experiment
from trainer.recipe_files import load_any_recipe
from trainer.segmentation.recipe import SegmentationRecipe

_ABLATION_COLUMNS = {
    "accuracy": "accuracy",
    "change": "accuracy_change",
    "balanced": "balanced_accuracy",
    "F1": "macro_f1",
    "AUC": "macro_auc",
    "ECE": "ece",
}


def run_train(options: Namespace) -> None:
    recipe = load_any_recipe(options.recipe, options.set)
    if isinstance(recipe, SegmentationRecipe):
        from trainer.segmentation.run import train_segmentation

        train_segmentation(options.data, recipe, options.out, resume=options.resume)
    else:
        from trainer.training.run import train_model

        train_model(options.data, recipe, options.out, resume=options.resume)


def run_evaluate(options: Namespace) -> None:
    from octviewer.classification.bundle import DEFAULT_MODEL
    from octviewer.inference.bundle import read_bundle_task
    from octviewer.segmentation.bundle import DEFAULT_SEGMENTATION_MODEL, SegmentationBundle
    from trainer.evaluation.outputs import REPORT_FILENAME
    from trainer.segmentation.sources import find_mask_sets

    default_model = DEFAULT_SEGMENTATION_MODEL if find_mask_sets(options.data) else DEFAULT_MODEL
    selected = set(options.experiments or Experiment) - set(options.skip)
    plan = EvaluationPlan(
        data=str(options.data),
        models=tuple(options.model or [default_model]),
        against=options.against and str(options.against),
        experiments=tuple(experiment for experiment in Experiment if experiment in selected),
        sample=options.sample,
        seed=options.seed,
        split=options.split,
        axial_um=options.axial_um,
        **{name: getattr(options, name) for name in FLAG_DESCRIPTIONS},
    )
    if read_bundle_task(plan.models[0]) == SegmentationBundle.task:
        _evaluate_segmentation(plan, options)
    else:
        _evaluate_classification(plan, options)
    print(options.out / REPORT_FILENAME)


def _evaluate_classification(plan: EvaluationPlan, options: Namespace) -> None:
    if plan.split or plan.axial_um:
        raise InputError("--split and --axial-um apply only to segmentation models")
    from trainer.evaluation.formatting import format_summary
    from trainer.evaluation.run import evaluate

    metrics = evaluate(plan, options.out, options.device, write_progress=options.progress)
    for model in metrics.models:
        sources = {name: source.overall for name, source in model.by_source.items()}
        for name, overall in [("all", model.overall), *sources.items()]:
            print(f"{model.name}, {name}: {format_summary(overall)}")


def _evaluate_segmentation(plan: EvaluationPlan, options: Namespace) -> None:
    from trainer.segmentation import formatting
    from trainer.segmentation.evaluation import evaluate_segmentation

    metrics = evaluate_segmentation(
        plan, options.out, options.device, write_progress=options.progress
    )
    for model in metrics.models:
        for name, dataset in model.datasets.items():
            print(f"{model.name} on {name}. {formatting.format_scope(dataset)}")
            for table in formatting.build_tables(dataset):
                print()
                _print_table([list(map(str, row)) for row in (table.headings, *table.rows)])
            print(*formatting.list_warnings(dataset), "", sep="\n")


def run_audit(options: Namespace) -> None:
    from trainer.audit.duplicates import DUPLICATES_FILENAME
    from trainer.audit.run import PATIENTS_FILENAME, SKIPPED_FILENAME, audit_datasets

    audit = audit_datasets(options.a, options.b, options.out)
    count_a, count_b = audit.bscan_counts
    duplicate_count = len({(pair.b, pair.frame_b) for pair in audit.duplicates})
    print(f"{duplicate_count:,} of {count_b:,} B-scans in B duplicate one of the {count_a:,} in A")
    print(f"Pairs: {len(audit.duplicates):,}, in {options.out / DUPLICATES_FILENAME}")
    for kind, count in Counter(pair.kind for pair in audit.duplicates).most_common():
        print(f"{count:>9,}  {kind}")
    if all(audit.identified_file_counts):
        files = "{:,} and {:,} files".format(*audit.identified_file_counts)
        path = options.out / PATIENTS_FILENAME
        print(f"Shared patients: {len(audit.shared_patients):,}, by the ids of {files}, in {path}")
    else:
        print("Shared patients: unknown, since that needs patient ids on both sides")
    if audit.skipped:
        print(f"Unreadable files: {len(audit.skipped):,}, in {options.out / SKIPPED_FILENAME}")


def run_ablate(options: Namespace) -> None:
    study = load_study(
        options.study,
        recipe=options.recipe,
        seeds=options.seeds,
        training_share=options.training_share,
    )
    trials = plan_trials(study, options.set)
    from trainer.ablation.trials import run_trials

    summaries, failures = run_trials(
        options.data,
        trials,
        options.out,
        study.training_share,
        options.only,
        export_bundles=options.bundles,
    )
    for split, group in groupby(summaries, lambda summary: summary.split):
        print(f"\n{split.capitalize()} scans, in %: mean ± SD over seeds")
        rows = [
            [summary.variant, str(summary.seed_count), f"{summary.parameter_count:,}"]
            + [_format_percent(*summary.metrics[name]) for name in _ABLATION_COLUMNS.values()]
            for summary in group
        ]
        _print_table([["variant", "seeds", "parameters", *_ABLATION_COLUMNS], *rows])
    if failures:
        raise InputError("; ".join(f"{name} failed: {cause}" for name, cause in failures.items()))


def _format_percent(mean: float | None, sd: float | None) -> str:
    return " ± ".join(f"{100 * value:.1f}" for value in (mean, sd) if value is not None)


def _print_table(rows: list[list[str]]) -> None:
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        print(name.ljust(name_width), *map(str.rjust, cells, widths), sep="  ")
