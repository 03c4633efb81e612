"""Aggregating the predictions of the B-scans into one prediction for their volume."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from octviewer.classification.labels import Labels
from octviewer.classification.results import BScanResult, Status
from octviewer.segmentation.fluid import find_clear_fluid

_MAX_UNSURE_FRACTION = 0.25
_MAX_LISTED_RANGES = 6
_OFF_CENTER_PENALTY = 0.5
_STATUSES_WITHOUT_PREDICTION = (Status.ERROR, Status.NOT_OCT, Status.PENDING)


@dataclass(frozen=True, slots=True)
class VolumePrediction:
    status: Status
    label: str | None
    key_result: BScanResult
    """The B-scan to show first."""
    support: int = 0
    """The number of B-scans that have `label`. Of a finding, those that `message` lists."""
    message: str = ""
    most_urgent_label: str | None = None
    """The most urgent confident finding, which may be on too few B-scans to be `label`."""
    fluid: tuple[str, ...] = ()
    """The classes of clear fluid: `IRF`, `SRF`, both or neither."""
    overridden_label: str | None = None
    """The classifier's label, if clear fluid has replaced it with an urgent one."""

    def get_priority(self, labels: Labels, *, disputed: bool = False) -> int:
        """0 for the most urgent. Volumes without a prediction come last."""
        if self.label is None:
            return len(labels.urgency) + _STATUSES_WITHOUT_PREDICTION.index(self.status)
        unsure = disputed or self.status == Status.UNSURE
        return labels.get_priority(self.most_urgent_label or self.label, unsure=unsure)


def aggregate_predictions(results: Sequence[BScanResult], labels: Labels) -> VolumePrediction:
    """Combine the predictions and the fluid of one volume's B-scans."""
    prediction = _aggregate_labels(results, labels)
    return _apply_fluid(prediction, results, labels) if prediction.label else prediction


def _apply_fluid(
    prediction: VolumePrediction, results: Sequence[BScanResult], labels: Labels
) -> VolumePrediction:
    """With clear fluid, a label that is not urgent is replaced by the most probable urgent one."""
    indices_by_class = find_clear_fluid([result.fluid for result in results])
    if not indices_by_class:
        return prediction
    texts = []
    for name, indices in indices_by_class.items():
        ranges = _format_ranges([results[index] for index in indices])
        texts.append(f"{name} on {ranges}" if len(results) > 1 else name)
    fluid_text = " and ".join(texts)
    prediction = replace(prediction, fluid=tuple(indices_by_class))
    if labels.is_urgent(prediction.label):
        message = "; ".join(filter(None, (prediction.message, f"fluid ({fluid_text})")))
        return replace(prediction, message=message)

    with_fluid = [results[index] for index in sorted(set().union(*indices_by_class.values()))]
    sums = np.sum(
        [result.prediction.probabilities for result in with_fluid if result.prediction], axis=0
    )
    # A fine-tuned model may have no urgent label.
    ranks = [
        (labels.is_urgent(name), name != labels.healthy, total, name)
        for name, total in zip(labels.names, sums, strict=True)
    ]
    label = max(ranks)[-1]
    reason = f"fluid ({fluid_text}), although the classifier predicts {prediction.label}"
    return replace(
        prediction,
        status=Status.UNSURE,
        label=label,
        key_result=max(with_fluid, key=_get_total_fluid),
        support=len(with_fluid),
        message="; ".join(filter(None, (reason, prediction.message))),
        most_urgent_label=min(
            label, prediction.most_urgent_label or label, key=labels.urgency.index
        ),
        overridden_label=prediction.label,
    )


def _get_total_fluid(result: BScanResult) -> float:
    return result.fluid.irf + result.fluid.srf if result.fluid else 0


def _aggregate_labels(results: Sequence[BScanResult], labels: Labels) -> VolumePrediction:
    """Not a majority vote, since a small macular hole appears on only one or two B-scans."""
    middle = results[len(results) // 2]
    if len(results) == 1:
        label = middle.prediction.label if middle.prediction else None
        return VolumePrediction(middle.status, label, middle, bool(label), middle.message)
    statuses = Counter(result.status for result in results)
    if statuses[Status.PENDING]:
        return VolumePrediction(Status.PENDING, None, middle)
    by_label = defaultdict(list)
    by_message = defaultdict(list)
    for result in results:
        if result.prediction:
            by_label[result.prediction.label].append(result)
            by_message[result.message].append(result)
    if not by_label:
        status = statuses.most_common(1)[0][0]
        first = next(result for result in results if result.status == status)
        return VolumePrediction(status, None, first, message=first.message)

    confident = {
        label: [result for result in by_label.get(label, []) if result.status == Status.OK]
        for label in labels.urgency
        if label != labels.healthy
    }
    findings = {label: group for label, group in confident.items() if group}
    most_urgent_label = next(iter(findings), None)
    unclassified = [result for result in results if result.prediction is None]
    if findings:
        label = _select_label(findings, labels)
        key_result = max(findings[label], key=_score_key_result)
        more_urgent = labels.urgency[: labels.urgency.index(label)]
        uncertain = [r for name in more_urgent for r in by_label[name] if r.status != Status.OK]
        # A single B-scan may be a false positive, and an outvoted urgent finding needs review.
        is_supported = len(findings[label]) > 1 and label == most_urgent_label
        is_confident = is_supported and len(uncertain) < 2 and not unclassified
    else:
        label = max(by_label, key=lambda name: len(by_label[name]))
        uncertain = [r for name in by_label if name != labels.healthy for r in by_label[name]]
        is_confident = (
            label == labels.healthy
            and len(uncertain) < 2
            and statuses[Status.UNSURE] <= _MAX_UNSURE_FRACTION * len(results)
            and not unclassified
        )
        default = unclassified[0] if unclassified else middle
        key_result = (
            middle if is_confident else max(uncertain, key=_get_confidence, default=default)
        )
    notes = [
        *findings.items(),
        *((text, group) for text, group in by_message.items() if text),
        ("no prediction", unclassified),
        ("a low-confidence finding", uncertain),
    ]
    message = "; ".join(f"{text} on {_format_ranges(group)}" for text, group in notes if group)
    status = Status.OK if is_confident else Status.UNSURE
    support = len(findings.get(label, by_label[label]))
    return VolumePrediction(status, label, key_result, support, message, most_urgent_label)


def _select_label(findings: dict[str, list[BScanResult]], labels: Labels) -> str:
    """The most urgent finding on two or more B-scans, unless another has five times as many."""
    max_count = max(map(len, findings.values()))
    for label, results in findings.items():
        group_count = sum(len(findings.get(name, [])) for name in labels.get_group(label))
        if len(results) > 1 and 5 * group_count > max_count:
            return label
    return max(findings, key=lambda label: len(findings[label]))


def _get_confidence(result: BScanResult) -> float:
    return result.prediction.confidence if result.prediction else 0


def _score_key_result(result: BScanResult) -> float:
    """At similar confidence, prefer the central B-scan, which usually contains the fovea."""
    count = result.volume_info.bscan_count
    offset = abs(result.bscan_index - count // 2)
    return _get_confidence(result) - _OFF_CENTER_PENALTY * offset / count


def format_bscan_indices(bscan_indices: Iterable[int], max_ranges: int | None = None) -> str:
    """For example `B-scans 3–5, 9`, counted from 1."""
    numbers = sorted({index + 1 for index in bscan_indices})
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    ranges = [f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    noun = "B-scans" if len(numbers) > 1 else "B-scan"
    suffix = " and more" if max_ranges and len(ranges) > max_ranges else ""
    return f"{noun} {', '.join(ranges[:max_ranges])}{suffix}"


def _format_ranges(results: list[BScanResult]) -> str:
    return format_bscan_indices((result.bscan_index for result in results), _MAX_LISTED_RANGES)


@dataclass(frozen=True, slots=True)
class SecondOpinion:
    """Another model's label for the same volume."""

    labels: Labels
    label: str | None
    """None if this model rejected the volume."""

    @classmethod
    def from_results(cls, results: Sequence[BScanResult], labels: Labels) -> Self:
        return cls(labels, aggregate_predictions(results, labels).label)

    def supports_label(self, label: str | None) -> bool:
        return label in self.labels.names

    def contradicts(self, label: str | None) -> bool:
        """A parent label agrees with each of its subtypes, but two subtypes disagree."""
        if label is None or not self.supports_label(label):
            return False
        if self.label is None:
            return True
        matches = self.labels.get_match_matrix()
        first, second = map(self.labels.names.index, (label, self.label))
        return not (matches[first, second] or matches[second, first])
