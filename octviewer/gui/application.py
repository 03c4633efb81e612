"""Starting Qt and showing the window."""

import gc
import signal
import sys
from importlib import import_module
from pathlib import Path

from PySide6.QtCore import QSettings, Qt, QTimer
from PySide6.QtWidgets import QApplication, QMessageBox

from octviewer.classification.bundle import load_classifier_bundle
from octviewer.gui.error_dialogs import ExceptionHook, format_error_dialog_text
from octviewer.gui.main_window import MainWindow
from octviewer.gui.theme import apply_theme
from octviewer.gui.workers import LatestTaskRunner
from octviewer.segmentation.bundle import load_segmentation_bundle

_PRELOADED_MODULES = "octviewer.phantom.export", "octviewer.phantom.fitting"


def create_main_window(
    paths: list[Path],
    model: str | None,
    device: str,
    *,
    stacks: bool = False,
    segmentation_model: str | None = None,
) -> tuple[QApplication, MainWindow]:
    """The caller must keep references to both objects, and run the event loop."""
    bundle = load_classifier_bundle(model)
    segmentation_bundle = load_segmentation_bundle(segmentation_model)
    sys.setswitchinterval(0.001)  # the longest that the UI thread waits for the GIL
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    application = QApplication(["octviewer"])
    application.setDesktopFileName("octviewer")
    try:
        apply_theme(application)
        window = MainWindow(
            bundle, device, QSettings("octviewer", "octviewer"), segmentation_bundle
        )
    except Exception as error:  # launched from a desktop menu, the process has no terminal
        box = QMessageBox(
            QMessageBox.Icon.NoIcon, "octviewer cannot start", format_error_dialog_text(error)
        )
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.exec()
        raise SystemExit(1) from error
    ExceptionHook(window, lambda: window.session.is_deidentified)
    gc.freeze()  # keeps module objects out of full collections, which block the UI thread
    window.show()
    if paths:
        window.open_paths(paths, stacks=stacks)
    _preload_when_idle(window)
    return application, window


def _preload_when_idle(window: MainWindow) -> None:
    """Import the phantom's slow dependencies in the background, once analysis has ended."""

    def preload_modules() -> None:
        if window.session.is_busy:
            _preload_when_idle(window)
        elif window.isVisible():
            LatestTaskRunner(window).submit(lambda: list(map(import_module, _PRELOADED_MODULES)))

    QTimer.singleShot(1000, window, preload_modules)
