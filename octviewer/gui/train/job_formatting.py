"""The text that describes a job."""

import re
from datetime import datetime

from octviewer.classification.card import Scores
from octviewer.gui.train.form_widgets import HIDDEN_MESSAGE
from octviewer.gui.widgets.text import TextFilter
from trainer.evaluation.formatting import format_title, format_value
from trainer.jobs import Job, JobState
from trainer.progress import SegmentationResult, ValidationResult

JOB_COLUMNS = "Job", "State", "Epochs", "Bal. accuracy or Dice", "Time remaining", "Created"
COMPARISON_COLUMNS = "Validation split", "Starting model", "Saved model"
_STATE_SYMBOLS = {
    JobState.QUEUED: "○",
    JobState.RUNNING: "●",
    JobState.STOPPED: "–",
    JobState.FAILED: "✕",
    JobState.FINISHED: "✓",
}
_EPOCH_LOG_LINE = re.compile(r"epoch \d+(, [a-z_]+ [-+\d.e]+)+")


def format_job_name(job: Job, text_filter: TextFilter) -> str:
    return text_filter.apply(job.directory.name, "Training" if job.is_training else "Evaluation")


def format_job_row(job: Job, text_filter: TextFilter) -> tuple[str, ...]:
    """The cells of JOB_COLUMNS. The score is the saved model's, on the validation split."""
    progress = job.progress
    result = job.progress.final_result
    score = result.format_score() if result else ""
    return (
        format_job_name(job, text_filter),
        f"{_STATE_SYMBOLS[job.state]} {job.state}",
        f"{len(progress.history)} of {progress.epochs}" if progress.epochs else "",
        f"{score} ▼ worse" if result and result.is_worse else score,
        _format_time_remaining(job),
        f"{datetime.fromtimestamp(job.spec.created_at):%d %b %H:%M}",
    )


def format_job_status(job: Job, text_filter: TextFilter) -> str:
    match job.state:
        case JobState.QUEUED:
            return "Waiting for the previous job."
        case JobState.RUNNING:
            # The stages of an evaluation name its models.
            stage = job.progress.stage
            stage = stage if job.is_training else text_filter.apply(stage, "Evaluating")
            remaining = _format_time_remaining(job)
            return f"{stage} · {f'{remaining} remaining' if remaining else 'at low priority'}"
        case JobState.FINISHED:
            result = job.progress.final_result
            return result.format_summary() if result else "Finished."
    epoch = len(job.progress.history)
    hint = f"Resume continues after epoch {epoch}." if epoch else "Resume restarts the job."
    error = text_filter.apply(job.error.rstrip("."), HIDDEN_MESSAGE)
    return f"{job.state}: {error}. {hint}" if error else hint


def format_comparison_rows(
    result: ValidationResult | SegmentationResult, text_filter: TextFilter
) -> list[tuple[str, str, str]]:
    """The cells of COMPARISON_COLUMNS."""
    if isinstance(result, SegmentationResult):
        initial_dice = result.initial or {}
        return [
            (
                text_filter.apply(name, f"Class {number}"),
                f"{initial_dice[name]:.3f}" if name in initial_dice else "–",
                f"{dice:.3f}",
            )
            for number, (name, dice) in enumerate(result.saved.items(), 1)
        ]

    def format_cells(scores: Scores | None) -> dict[str, str]:
        if scores is None:
            return {}
        keys = "balanced_accuracy", "missed_disease", "unsure"
        values = {format_title(key): getattr(scores, key) for key in keys}
        values |= {f"Recall, {label}": recall for label, recall in scores.recall.items()}
        return {title: format_value(value, "recall") for title, value in values.items()}

    initial = format_cells(result.initial)
    saved = format_cells(result.saved)
    return [(title, initial.get(title, "–"), saved[title]) for title in saved]


def format_log(log: str, text_filter: TextFilter) -> str:
    """De-identification keeps only the lines that consist of an epoch's metrics."""
    epoch_lines = filter(_EPOCH_LOG_LINE.fullmatch, log.splitlines())
    notice = "Hide patient details is on, so only the metrics of each epoch are shown."
    return text_filter.apply("\n".join(log.splitlines()), "\n".join([notice, *epoch_lines]))


def _format_time_remaining(job: Job) -> str:
    seconds = job.progress.seconds_left
    if job.state != JobState.RUNNING or seconds is None:
        return ""
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min" if minutes else "< 1 min"
