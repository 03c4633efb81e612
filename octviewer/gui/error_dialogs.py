"""Reporting uncaught exceptions from any thread in a dialog, so that the window stays open."""

import sys
import threading
from collections.abc import Callable

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QApplication, QWidget

from octviewer.core.error_log import get_log_path, log_error
from octviewer.core.errors import format_user_error
from octviewer.gui.widgets.dialogs import show_message

_REDACTED_TEXT = "The operation failed. The error message may contain patient details."


def format_error_dialog_text(error: BaseException) -> str:
    """Return the dialog's text. An error that the input did not cause is also logged."""
    if (message := format_user_error(error)) is not None:
        return message
    print(log_error(error), file=sys.stderr)
    return (
        f"Unexpected error: {error!r:.400}\n\n"
        f"It has been logged to {get_log_path()}, without patient details."
    )


class ExceptionHook(QObject):
    _error_raised = Signal(str)

    def __init__(self, window: QWidget, is_deidentified: Callable[[], bool]) -> None:
        super().__init__(window)
        self._window = window
        self._is_deidentified = is_deidentified
        self._error_raised.connect(self._show_dialog)  # queued if emitted from a worker thread
        sys.excepthook = lambda _type, error, _traceback: self._report_error(error)
        threading.excepthook = lambda arguments: self._report_error(arguments.exc_value)

    def _report_error(self, error: BaseException | None) -> None:
        if error is not None:
            self._error_raised.emit(format_error_dialog_text(error))

    def _show_dialog(self, text: str) -> None:
        if QApplication.activeModalWidget():  # an error can recur with every repaint
            return
        if self._is_deidentified():
            show_message(self._window, "octviewer", _REDACTED_TEXT, details=text)
        else:
            show_message(self._window, "octviewer", text)
