"""The main window: menus, opening paths, and persistent settings."""

import os
from functools import partial
from pathlib import Path
from typing import cast

from PySide6.QtCore import QByteArray, QEvent, QSettings, Qt
from PySide6.QtGui import QAction, QCloseEvent, QDragEnterEvent, QDropEvent, QKeySequence
from PySide6.QtWidgets import (
    QAbstractButton,
    QFileDialog,
    QMainWindow,
    QStackedWidget,
    QWidget,
)

from octviewer.classification.bundle import ClassifierBundle
from octviewer.core.edition import is_full_edition
from octviewer.core.errors import InputError
from octviewer.gui.edition import create_training_notice
from octviewer.gui.help import populate_help_menu
from octviewer.gui.model_menu import ModelMenu
from octviewer.gui.review.exports import ExportController
from octviewer.gui.review.menus import populate_scan_menu, populate_view_menu
from octviewer.gui.review.session import ReviewSession
from octviewer.gui.review.workspace import ReviewWorkspace
from octviewer.gui.status_corner import StatusCorner
from octviewer.gui.welcome import RecentDirectories, WelcomePage
from octviewer.gui.widgets.controls import add_menu_action
from octviewer.gui.widgets.text import create_label, escape_mnemonics
from octviewer.gui.workers import LatestTaskRunner, shutdown_runners
from octviewer.gui.workspaces import WorkspaceStack
from octviewer.presentation.formatting import DISCLAIMER
from octviewer.segmentation.bundle import SegmentationBundle


class MainWindow(QMainWindow):
    def __init__(
        self,
        bundle: ClassifierBundle,
        device: str,
        settings: QSettings,
        segmentation_bundle: SegmentationBundle | None = None,
    ) -> None:
        super().__init__()
        self._settings = settings
        self._recent = RecentDirectories(settings)
        self._opened_name = ""
        self._demo_runner = LatestTaskRunner(self)
        self.session = ReviewSession(bundle, device, self, segmentation_bundle)
        self.review = ReviewWorkspace(self.session)
        self.welcome = WelcomePage(self._recent.directories)
        self.status_corner = StatusCorner(self.session)
        self._pages = QStackedWidget()
        self._pages.addWidget(self.welcome)
        self._pages.addWidget(self.review)
        self.workspaces = WorkspaceStack(
            {
                "Review": lambda: self._pages,
                "Phantom": self._build_phantom,
                "Train": self._build_train if is_full_edition() else create_training_notice,
            }
        )
        self.setCentralWidget(self.workspaces)
        self._build_menus()
        self.statusBar().addPermanentWidget(create_label(DISCLAIMER, "muted"))
        self.statusBar().setContentsMargins(6, 0, 10, 2)
        self.statusBar().setSizeGripEnabled(False)
        self.welcome.browse_requested.connect(self._browse_directory)
        self.welcome.paths_selected.connect(self.open_paths)
        self.welcome.demo_button.clicked.connect(self._open_demo)
        self._demo_runner.result_ready.connect(lambda directory: self.open_paths([directory]))
        self.exports.saved.connect(partial(self.statusBar().showMessage, timeout=10_000))
        for signal in (
            self.exports.progress_changed,
            self.review.message_posted,
            self.status_corner.message_posted,
        ):
            signal.connect(self.statusBar().showMessage)
        self.session.deidentification_changed.connect(self._apply_deidentification)
        self.workspaces.switched.connect(self._apply_deidentification)
        self.setAcceptDrops(True)
        self.setWindowTitle("octviewer")
        self.resize(self.screen().availableSize().boundedTo(self.screen().size() * 0.95))
        self.restoreGeometry(cast(QByteArray, settings.value("geometry", QByteArray())))
        self.review.restoreState(cast(QByteArray, settings.value("review", QByteArray())))
        for name, toggle in self._get_persistent_toggles().items():
            toggle.setChecked(bool(settings.value(name, False, bool)))

    def open_paths(self, paths: list[Path], *, stacks: bool = False) -> None:
        paths = [Path(os.path.abspath(path)) for path in paths]
        if missing_paths := [path for path in paths if not path.exists()]:
            raise InputError(f"{missing_paths[0]} does not exist")
        self._demo_runner.cancel()
        self._pages.setCurrentWidget(self.review)
        self.workspaces.switch_to("Review")
        self.review.worklist.table.setFocus()
        self._opened_name = paths[0].name
        if len(paths) > 1:
            self._opened_name += f" and {len(paths) - 1} more"
        self._recent.add(paths)
        self._apply_deidentification()
        self.review.open_paths(paths, stacks=stacks)

    def changeEvent(self, event: QEvent) -> None:
        """Reload the annotations on activation, since another window may have changed them."""
        if event.type() == QEvent.Type.ActivationChange and self.isActiveWindow():
            self.session.annotation_controller.reload()
        super().changeEvent(event)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        urls = event.mimeData().urls()
        self._open_in_current_workspace(
            [Path(url.toLocalFile()) for url in urls if url.isLocalFile()]
        )

    def closeEvent(self, event: QCloseEvent) -> None:
        self._settings.setValue("geometry", self.saveGeometry())
        self._settings.setValue("review", self.review.saveState())
        for name, toggle in self._get_persistent_toggles().items():
            self._settings.setValue(name, toggle.isChecked())
        self.hide()  # before blocking on running tasks
        for workspace in self.workspaces.instances.values():
            workspace.close()
        shutdown_runners(self)
        event.accept()

    def _open_in_current_workspace(self, paths: list[Path]) -> None:
        getattr(self.workspaces.currentWidget(), "open_paths", self.open_paths)(paths)

    def _get_persistent_toggles(self) -> dict[str, QAbstractButton | QAction]:
        """Return the toggles that are stored in the settings, by settings key."""
        return {
            "second_opinion": self.review.findings.second_opinion_box,
            "lines": self.review.viewer.tools.boundaries_button,
            "hide_patient_details": self.hide_details_action,
        }

    def _build_phantom(self) -> QWidget:
        from octviewer.gui.phantom.workspace import PhantomWorkspace

        phantom = PhantomWorkspace(self.session)
        phantom.scans_chosen.connect(self.open_paths)
        return phantom

    def _build_train(self) -> QWidget:
        from octviewer.gui.train.workspace import TrainWorkspace
        from trainer.jobs import get_runs_directory

        train = TrainWorkspace(get_runs_directory())
        train.model_selected.connect(self.model_menu.select_model)
        train.model_selected.connect(lambda: self.workspaces.switch_to("Review"))
        train.scans_selected.connect(self.open_paths)
        return train

    def _build_menus(self) -> None:
        menu_bar = self.menuBar()
        menu_bar.setNativeMenuBar(False)  # macOS's own has no corner
        file_menu = menu_bar.addMenu("&File")
        add_menu_action(file_menu, "&Open directory…", self._browse_directory, "Ctrl+O")
        add_menu_action(file_menu, "Open &files…", self._browse_files, "Ctrl+Shift+O")
        add_menu_action(
            file_menu,
            "Open image s&tacks as volumes…",
            partial(self._browse_directory, stacks=True),
        )
        add_menu_action(file_menu, "Open the simulated de&mo", self._open_demo)
        self._recent_menu = file_menu.addMenu("Open &recent")
        self._recent_menu.aboutToShow.connect(self._populate_recent_menu)
        file_menu.addSeparator()
        self.exports = ExportController(self.review, file_menu)
        file_menu.addSeparator()
        add_menu_action(file_menu, "&Quit", self.close, "Ctrl+Q")
        populate_view_menu(view_menu := menu_bar.addMenu("&View"), self.review)
        populate_scan_menu(scan_menu := menu_bar.addMenu("&Scan"), self.review)
        # Disabling an action also disables its shortcut, so no key acts on a hidden workspace.
        self._review_actions = [*view_menu.actions(), scan_menu.menuAction(), *scan_menu.actions()]
        self.workspaces.switched.connect(self._on_workspace_switched)
        view_menu.addSeparator()
        self.hide_details_action = view_menu.addAction("Hide patient details")
        self.hide_details_action.setShortcuts([QKeySequence("H"), QKeySequence("Ctrl+Shift+H")])
        self.hide_details_action.setCheckable(True)
        self.hide_details_action.toggled.connect(self.session.set_deidentified)
        populate_help_menu(menu_bar.addMenu("&Help"), self)

        self.model_menu = ModelMenu(self.session, self)
        self.status_corner.model_button.setMenu(self.model_menu)
        menu_bar.setCornerWidget(self.status_corner)
        menu_bar.setCornerWidget(self.workspaces.tabs, Qt.Corner.TopLeftCorner)

    def _on_workspace_switched(self, name: str) -> None:
        for action in self._review_actions:
            action.setEnabled(name == "Review")

    def _populate_recent_menu(self) -> None:
        self._recent_menu.clear()
        for path in [] if self.session.is_deidentified else self._recent.directories:
            add_menu_action(
                self._recent_menu, escape_mnemonics(str(path)), partial(self.open_paths, [path])
            )
        self._recent_menu.addSeparator()
        add_menu_action(self._recent_menu, "Clear recent directories", self._clear_recent)

    def _clear_recent(self) -> None:
        self._recent.clear()
        self.welcome.recent.hide()

    def _apply_deidentification(self) -> None:
        is_deidentified = self.session.is_deidentified
        self.setWindowTitle(
            f"{self._opened_name} – octviewer"
            if self._opened_name and not is_deidentified
            else "octviewer"
        )
        self.welcome.recent.setVisible(bool(self._recent.directories) and not is_deidentified)
        self.statusBar().clearMessage()
        for workspace in self.workspaces.instances.values():
            if hasattr(workspace, "set_deidentified"):
                workspace.set_deidentified(is_deidentified)

    def _open_demo(self) -> None:
        from octviewer.gui.demo import create_demo_dataset

        self.statusBar().showMessage("Simulating the demo data set…")
        self._demo_runner.submit(create_demo_dataset)

    def _browse_directory(self, *, stacks: bool = False) -> None:
        start_directory = next((str(path.parent) for path in self._recent.directories), "")
        directory = QFileDialog.getExistingDirectory(
            self, "Open a directory of scans", start_directory
        )
        if directory and stacks:
            self.open_paths([Path(directory)], stacks=True)
        elif directory:
            self._open_in_current_workspace([Path(directory)])

    def _browse_files(self) -> None:
        if file_names := QFileDialog.getOpenFileNames(self, "Open scans")[0]:
            self._open_in_current_workspace([Path(name) for name in file_names])
