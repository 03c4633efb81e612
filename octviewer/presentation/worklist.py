"""The worklist: an item for each volume, with its triage priority, sorting and filtering."""

import os
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from enum import StrEnum
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from octviewer.classification.aggregation import (
    SecondOpinion,
    VolumePrediction,
    aggregate_predictions,
)
from octviewer.classification.labels import Labels
from octviewer.classification.results import (
    SINGLE_IMAGE_LAYOUT,
    BScanId,
    BScanResult,
    FileLayout,
    Status,
    VolumeInfo,
)
from octviewer.presentation.formatting import (
    format_date,
    format_directory,
    format_patient,
    format_patient_fields,
)
from octviewer.scans.volume import Patient
from octviewer.storage.annotation_index import AnnotationIndex
from octviewer.storage.annotations import NO_ANNOTATIONS, Annotations, Review
from octviewer.storage.identity import VolumeIdentity

_NO_PATIENT = Patient()
_get_comparison_key = attrgetter("status", "message", "layout", "digest", "patient")
"""Without the probabilities, whose last digits depend on a GPU's batch."""


@dataclass(slots=True, eq=False)
class WorklistItem:
    """One volume. Only `viewed_index` may be modified outside `Worklist`."""

    results: list[BScanResult]
    prediction: VolumePrediction
    position: tuple[int, int]
    """The file's index in natural sort order, and the volume's first frame."""
    directory: str
    """Relative to the parent of the opened directory."""
    file_name: str
    tooltip_path: str
    patient: Patient = _NO_PATIENT
    acquisition_date: date | None = None
    search_text: str = ""
    identity: VolumeIdentity | None = None
    """None until every B-scan has been analyzed."""
    annotations: Annotations = NO_ANNOTATIONS
    second_opinion: SecondOpinion | None = None
    viewed_index: int | None = None
    """The index of the B-scan that the user last selected."""
    priority: int = 0
    """The sort key for `SortOrder.URGENCY`."""
    certainty: float = 0
    """The sort key for `SortOrder.UNCERTAINTY`."""

    @property
    def bscan_id(self) -> BScanId:
        return self.results[0].bscan_id

    @property
    def volume_info(self) -> VolumeInfo:
        return self.results[0].volume_info

    @property
    def review(self) -> Review | None:
        return self.annotations.review

    @property
    def is_disputed(self) -> bool:
        opinion = self.second_opinion
        return opinion is not None and opinion.contradicts(self.prediction.label)

    @property
    def displayed_bscan_id(self) -> BScanId:
        if self.viewed_index is None:
            return self.prediction.key_result.bscan_id
        return self.results[min(self.viewed_index, len(self.results) - 1)].bscan_id

    @property
    def correction(self) -> str | None:
        return get_corrected_label(self.prediction, self.review)

    @property
    def has_patient(self) -> bool:
        return bool(self.patient.family_name or self.patient.given_name or self.patient.id)

    @property
    def is_segmentation_pending(self) -> bool:
        return any(result.is_segmentation_pending for result in self.results)

    def is_provisional(self, labels: Labels) -> bool:
        """Whether the pending segmentation may replace the predicted label with an urgent one."""
        label = self.prediction.label
        return bool(label) and not labels.is_urgent(label) and self.is_segmentation_pending

    def lacks_fluid_of(self, result: BScanResult) -> bool:
        """Whether `result` adds its fluid to an equivalent one that is already recorded."""
        index = result.bscan_id.frame - self.position[1]
        return result.fluid is not None and self.results[index].fluid is None

    def has_result(self, result: BScanResult) -> bool:
        """Whether an equivalent of `result` is already recorded."""
        index = result.bscan_id.frame - self.position[1]
        if index >= len(self.results):
            return False
        return _get_comparison_key(self.results[index]) == _get_comparison_key(result)

    def format_title(self) -> str:
        """The patient if known, since a scanner's file names are not informative."""
        return format_patient_fields(self.patient)[0] if self.has_patient else self.file_name

    def format_full_title(self) -> str:
        """Distinguishes one patient's `scan 1.jpg` from another's."""
        if self.has_patient:
            return " ".join((self.format_title(), *self._format_visit()))
        return os.path.join(os.path.basename(self.directory), self.file_name)

    def format_subtitle(self) -> str:
        """Omits the opened directory's name, which every row would repeat."""
        subdirectory = self.directory.partition(os.sep)[2] or self.directory
        location = self.file_name if self.has_patient else subdirectory
        return " · ".join(filter(None, (*self._format_visit(), location)))

    def _format_visit(self) -> Iterator[str]:
        if self.volume_info.laterality:
            yield self.volume_info.laterality
        if self.acquisition_date:
            yield format_date(self.acquisition_date)


class SortOrder(StrEnum):
    URGENCY = "Urgency"
    UNCERTAINTY = "Uncertainty"
    NAME = "Name"


class ReviewFilter(StrEnum):
    """The filters that are not a `Status`."""

    UNREVIEWED = "Not reviewed"
    REVIEWED = "Reviewed"
    DISPUTED = "Models disagree"


@dataclass(frozen=True)
class WorklistQuery:
    order: SortOrder = SortOrder.URGENCY
    label: str | None = None
    state: Status | ReviewFilter | None = None
    text: str = ""


class Worklist:
    def __init__(self, labels: Labels, roots: Iterable[Path] = ()) -> None:
        self.labels = labels
        self.roots = [os.path.abspath(root) for root in roots]
        self.analyzed_count = 0
        self.bscan_count = 0
        self.unsegmented_count = 0
        """The number of B-scans that have a prediction and await segmentation."""
        self._annotation_index = AnnotationIndex()
        self._files: dict[Path, list[WorklistItem]] = {}
        self._items: list[WorklistItem] | None = []
        """The values of `_files`, flattened. None when it has to be rebuilt."""

    def __len__(self) -> int:
        return len(self.items)

    def __contains__(self, item: WorklistItem) -> bool:
        return item in self._files.get(item.bscan_id.path, ())

    @property
    def items(self) -> list[WorklistItem]:
        if self._items is None:
            self._items = [item for items in self._files.values() for item in items]
        return self._items

    def find_item(self, bscan_id: BScanId) -> WorklistItem:
        """A frame that the file no longer has gives its last item."""
        items = self._files[bscan_id.path]
        return items[bisect_right(items, bscan_id.frame, key=lambda item: item.position[1]) - 1]

    def add_files(self, paths: Iterable[Path]) -> None:
        """A file that is already listed is skipped."""
        for path in paths:
            if path not in self._files:
                item = self._create_item(path, len(self._files))
                self.items.append(item)
                self._files[path] = [item]
                self._reset_file(path, SINGLE_IMAGE_LAYOUT)

    def record_result(self, result: BScanResult) -> None:
        """A result with another layout than the recorded one resets its whole file."""
        path = result.bscan_id.path
        if self._files[path][0].results[0].layout != result.layout:
            self._reset_file(path, result.layout)
        item = self.find_item(result.bscan_id)
        if result.patient != item.patient:
            _set_patient(item, result.patient)
        index = result.bscan_index
        if result.status != Status.PENDING and index < len(item.results):
            self.analyzed_count += item.results[index].status == Status.PENDING
            self.unsegmented_count -= item.results[index].is_segmentation_pending
            self.unsegmented_count += result.is_segmentation_pending
            item.results[index] = result.drop_details()
            self._update_prediction(item)

    def record_second_opinion(self, bscan_id: BScanId, opinion: SecondOpinion | None) -> None:
        item = self.find_item(bscan_id)
        item.second_opinion = opinion
        self._update_sort_keys(item)

    def record_annotations(self, index: AnnotationIndex) -> bool:
        """Returns whether a review has changed, which can change the order and the filter."""
        self._annotation_index = index
        has_changed = False
        for item in self.items:
            previous = item.annotations
            current = invalidate_review(index.get(item.identity), item.prediction, self.labels)
            item.annotations = current
            if (previous.review, previous.outdated_review) != (
                current.review,
                current.outdated_review,
            ):
                self._update_sort_keys(item)
                has_changed = True
        return has_changed

    def clear_results(self, labels: Labels) -> None:
        self.labels = labels
        for path, items in self._files.items():
            self._reset_file(path, items[0].results[0].layout)

    def clear_second_opinions(self) -> None:
        for item in self.items:
            if item.second_opinion:
                self.record_second_opinion(item.bscan_id, None)

    def list_predicted_files(self) -> list[Path]:
        paths = (item.bscan_id.path for item in self.items if item.prediction.label)
        return list(dict.fromkeys(paths))

    def select_items(self, query: WorklistQuery) -> list[WorklistItem]:
        items = self.items
        if query.label:
            items = [
                item for item in items if (item.review or item.prediction).label == query.label
            ]
        if query.state == ReviewFilter.DISPUTED:
            items = [item for item in items if item.is_disputed]
        elif isinstance(query.state, ReviewFilter):
            is_reviewed = query.state == ReviewFilter.REVIEWED
            items = [item for item in items if bool(item.review) == is_reviewed]
        elif query.state:
            items = [item for item in items if item.prediction.status == query.state]
        for word in _normalize_search_text(query.text).split():
            items = [item for item in items if word in item.search_text]
        if query.order == SortOrder.NAME:
            return list(items)
        key = "priority" if query.order == SortOrder.URGENCY else "certainty"
        return sorted(items, key=attrgetter(key))

    def _create_item(self, path: Path, file_index: int) -> WorklistItem:
        """`_reset_file` fills in its results."""
        prediction = VolumePrediction(
            Status.PENDING, None, BScanResult(BScanId(path), Status.PENDING)
        )
        directory = format_directory(path, self.roots)
        return WorklistItem([], prediction, (file_index, 0), directory, path.name, str(path))

    def _reset_file(self, path: Path, layout: FileLayout) -> None:
        """Mark every B-scan as pending. Items are reused, since views hold references to them."""
        items = self._files[path]
        file_index = items[0].position[0]
        for item in items:
            self.bscan_count -= len(item.results)
            self.analyzed_count -= sum(result.status != Status.PENDING for result in item.results)
            self.unsegmented_count -= sum(result.is_segmentation_pending for result in item.results)
        if len(items) != len(layout):
            self._items = None
            del items[len(layout) :]
            items += (self._create_item(path, file_index) for _ in layout[len(items) :])
        for item, info in zip(items, layout, strict=True):
            frames = range(info.first_frame, info.first_frame + info.bscan_count)
            item.results = [
                BScanResult(BScanId(path, frame), Status.PENDING, layout=layout) for frame in frames
            ]
            item.position = file_index, info.first_frame
            item.acquisition_date = info.acquisition_date
            item.second_opinion = None
            _set_patient(item, _NO_PATIENT)
            self._update_prediction(item)
            self.bscan_count += info.bscan_count

    def _update_prediction(self, item: WorklistItem) -> None:
        item.prediction = aggregate_predictions(item.results, self.labels)
        is_pending = item.prediction.status == Status.PENDING
        item.identity = None if is_pending else VolumeIdentity.from_results(item.results)
        annotations = self._annotation_index.get(item.identity)
        item.annotations = invalidate_review(annotations, item.prediction, self.labels)
        self._update_sort_keys(item)

    def _update_sort_keys(self, item: WorklistItem) -> None:
        prediction = item.prediction
        item.priority = get_triage_priority(
            prediction, item.annotations, self.labels, is_disputed=item.is_disputed
        )
        item.certainty = item.priority  # above any confidence, if there is no prediction
        if prediction.label and prediction.key_result.prediction:
            item.certainty = prediction.key_result.prediction.confidence
            if prediction.status == Status.UNSURE or item.is_disputed:
                item.certainty -= 1


def iter_pending_files(items: list[WorklistItem]) -> Iterator[Path]:
    """Lazy, so that the iteration runs on the analysis thread."""
    paths = (item.bscan_id.path for item in items if item.prediction.status == Status.PENDING)
    return (path for path, _ in groupby(paths))


def iter_unsegmented_files(items: list[WorklistItem], labels: Labels) -> Iterator[Path]:
    """Lazy. Volumes that are not urgent come first, since fluid can change their priority."""
    pending = (item for item in items if item.is_segmentation_pending)
    ordered = sorted(pending, key=lambda item: labels.is_urgent(item.prediction.label))
    yield from dict.fromkeys(item.bscan_id.path for item in ordered)


def _set_patient(item: WorklistItem, patient: Patient) -> None:
    item.patient = patient
    text = f"{item.directory}{os.sep}{item.file_name} {format_patient(patient)}"
    item.search_text = _normalize_search_text(text)


def _normalize_search_text(text: str) -> str:
    """Fold case and remove diacritics, so that `muller` matches `Müller` in any normal form."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def invalidate_review(
    annotations: Annotations, prediction: VolumePrediction, labels: Labels
) -> Annotations:
    """Mark an agreement with a non-urgent label as outdated if clear fluid was found since.

    It would otherwise count as a correction, and restore the label and its low priority.
    """
    review = annotations.review
    if not (prediction.fluid and review and review.agreed):
        return annotations
    label = get_corrected_label(prediction, review)
    if label not in labels.names or labels.is_urgent(label):
        return annotations
    return replace(
        annotations,
        review=None,
        reviewed_at=None,
        outdated_review=review,
        is_outdated_by_fluid=True,
    )


def get_corrected_label(prediction: VolumePrediction, review: Review | None) -> str | None:
    """The label of `review` if it differs from `prediction`, which may be from another model."""
    if review and review.label != prediction.label and prediction.status != Status.PENDING:
        return review.label
    return None


def get_triage_priority(
    prediction: VolumePrediction,
    annotations: Annotations,
    labels: Labels,
    *,
    is_disputed: bool = False,
) -> int:
    """0 is the most urgent.

    A contradicting review that is outdated, or whose label is not in `labels`, never lowers the
    priority: it raises it to at least that of a low-confidence prediction.
    """
    if (label := get_corrected_label(prediction, annotations.review)) in labels.names:
        return labels.urgency.index(label)
    review = annotations.review or annotations.outdated_review
    is_contradicted = get_corrected_label(prediction, review) is not None
    return prediction.get_priority(labels, disputed=is_disputed or is_contradicted)
