"""Selecting the classifier and the segmentation model, and summarizing their cards."""

from contextlib import suppress
from functools import partial
from typing import Any

from PySide6.QtWidgets import QFileDialog, QMenu, QWidget

from octviewer.classification.bundle import (
    ClassifierBundle,
    list_shipped_classifiers,
    load_classifier_bundle,
)
from octviewer.core.edition import is_full_edition
from octviewer.core.errors import InputError
from octviewer.core.resources import list_shipped
from octviewer.gui.review.session import ReviewSession
from octviewer.gui.widgets.controls import add_menu_action
from octviewer.gui.widgets.dialogs import show_message
from octviewer.gui.widgets.text import escape_mnemonics
from octviewer.inference.bundle import Bundle, read_bundle_task
from octviewer.segmentation.bundle import SegmentationBundle, load_segmentation_bundle


class ModelMenu(QMenu):
    """Lists the shipped models, those that training jobs produced, and those opened earlier."""

    def __init__(self, session: ReviewSession, window: QWidget) -> None:
        super().__init__(window)
        self._session = session
        self._window = window
        self._selected_models = [str(bundle.directory) for bundle in self._get_active_bundles()]
        self.aboutToShow.connect(self._populate)

    def select_model(self, name_or_path: str) -> None:
        """Replace the active model of the same task."""
        bundle = _load_bundle(name_or_path)
        if isinstance(bundle, SegmentationBundle):
            self._session.load_segmentation_model(bundle)
        else:
            self._session.load_model(bundle)
        self._selected_models.append(name_or_path)

    def _get_active_bundles(self) -> tuple[ClassifierBundle, SegmentationBundle]:
        return self._session.bundle, self._session.segmentation_bundle

    def _populate(self) -> None:
        self.clear()
        bundles = {}
        for model in dict.fromkeys(
            (*list_shipped("model"), *_list_trained_models(), *self._selected_models)
        ):
            with suppress(InputError):  # the bundle has been deleted
                bundle = _load_bundle(model)
                bundles[bundle.directory] = bundle
        for active in self._get_active_bundles():
            self.addAction(active.task.capitalize()).setEnabled(False)
            for directory, bundle in bundles.items():
                if bundle.task == active.task:
                    action = add_menu_action(
                        self,
                        escape_mnemonics(format_model_title(self._session, bundle)),
                        partial(self.select_model, str(directory)),
                    )
                    action.setCheckable(True)
                    action.setChecked(directory == active.directory)
            self.addSeparator()
        add_menu_action(self, "Open a model bundle…", self._browse_bundle)
        add_menu_action(self, "About this model", self._show_summary)

    def _browse_bundle(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self._window, "Open a model bundle"):
            self.select_model(directory)

    def _show_summary(self) -> None:
        bundle, segmentation = self._get_active_bundles()
        lines = [
            f"{format_model_title(self._session, bundle)}: {format_model_summary(bundle)}",
            "",
            f"Segmentation model: {format_model_title(self._session, segmentation)}",
            *segmentation.card.credits.values(),
        ]
        show_message(self._window, "Model card", "\n".join(lines))


def _load_bundle(name_or_path: str) -> ClassifierBundle | SegmentationBundle:
    if read_bundle_task(name_or_path) == SegmentationBundle.task:
        return load_segmentation_bundle(name_or_path)
    return load_classifier_bundle(name_or_path)


def _list_trained_models() -> list[str]:
    if not is_full_edition():
        return []
    from trainer import jobs

    return jobs.list_trained_models(jobs.list_jobs(jobs.get_runs_directory()))


def format_model_title(session: ReviewSession, bundle: Bundle[Any]) -> str:
    """The title of a user's bundle is part of its path, which may identify a patient."""
    return "Custom model" if session.is_deidentified and not bundle.is_shipped else bundle.title


def format_model_summary(bundle: ClassifierBundle) -> str:
    card = bundle.card
    bscan_counts = card.training.scans.get("train", {})
    base_model = None if bundle.is_shipped else card.training.recipe.get("start_from")
    origin = base_model if base_model in list_shipped_classifiers() else "an earlier model"
    method = f"fine-tuned from {origin}" if base_model else "trained"
    heading = f"{method} on {sum(bscan_counts.values()):,} B-scans."
    lines = [heading, "", ", ".join(card.labels.names)]
    if absent_labels := [name for name in card.labels.names if name not in bscan_counts]:
        lines += [f"Absent from the training data, so not validated: {', '.join(absent_labels)}"]
    split = "test" if "test" in card.results else "validation"
    if split in card.results:
        lines += ["", f"Balanced accuracy on the {split} split"]
        lines += [
            f"    {source}: {scores.balanced_accuracy:.1%} (n = {scores.scans})"
            for source, scores in card.results[split].items()
        ]
        lines += ["Where a source has no patient IDs, its splits may share patients."]
    if card.training.credits:
        lines += ["", "Training data", *card.training.credits.values()]
    return "\n".join(lines)
