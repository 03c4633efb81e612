"""A bar that runs one long task, and shows its progress, a Cancel button and the outcome."""

from collections.abc import Callable, Generator
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QProgressBar, QWidget

from octviewer.core.errors import format_user_error
from octviewer.gui.widgets.buttons import (
    create_button,
    create_row_layout,
)
from octviewer.gui.widgets.text import TextFilter, capitalize_message, create_label
from octviewer.gui.workers import GeneratorRunner


class TaskBar(QWidget):
    """Hidden while it has no message. The task is a generator that yields once per step."""

    items_ready = Signal(object)
    succeeded = Signal(object)
    """With the generator's return value."""
    aborted = Signal()
    """The task was cancelled or failed."""
    action_triggered = Signal()

    def __init__(self, text_filter: TextFilter, action_text: str = "") -> None:
        super().__init__()
        self._title = ""
        self._text = ""
        self._deidentified_text = ""
        self._text_filter = text_filter
        self.message = create_label("", "muted", wrap=True)
        self.progress = QProgressBar(textVisible=False)
        self.progress.setFixedWidth(140)
        self.button = create_button("Cancel", self._on_button_clicked, role="link")
        self.action_button = create_button(action_text, self.action_triggered.emit, role="link")
        """A follow-up action. The owner shows it, and the next message hides it."""
        widgets = self.message, self.progress, self.action_button, self.button
        self.setLayout(create_row_layout(*widgets, stretch=self.message, margins=(10, 1, 4, 1)))
        self._runner = GeneratorRunner(self, interval_ms=60)
        self._runner.progress.connect(self._on_progress)
        self._runner.result_ready.connect(self._on_result_ready)
        self._runner.failed.connect(self._on_failed)
        text_filter.toggled.connect(self._update_message)
        self.hide()

    @property
    def is_running(self) -> bool:
        return self._runner.is_busy

    def start(
        self, title: str, step_count: int, create_generator: Callable[[], Generator[Any, None, Any]]
    ) -> None:
        self._title = title
        self.progress.setRange(0, step_count)
        self.progress.setValue(0)
        self._runner.submit(lambda _: create_generator())
        self.show_message(f"{title}…")

    def show_message(self, text: str, role: str = "muted", *, deidentified: str = "") -> None:
        """If `text` may contain a path, pass the text to show instead as `deidentified`."""
        self._text = text
        self._deidentified_text = deidentified or text
        self._update_message()
        self.message.setProperty("role", role)
        self.message.style().polish(self.message)
        self.progress.setVisible(self.is_running)
        self.action_button.hide()
        self.button.setText("Cancel" if self.is_running else "Dismiss")
        self.show()

    def cancel(self, reason: str = "cancelled") -> None:
        if self.is_running:
            self._runner.cancel()
            self.show_message(f"{self._title}: {reason}.")
            self.aborted.emit()

    def _update_message(self) -> None:
        self.message.setText(self._text_filter.apply(self._text, self._deidentified_text))

    def _on_button_clicked(self) -> None:
        if self.is_running:
            self.cancel()
        else:
            self.hide()

    def _on_progress(self, items: list[Any]) -> None:
        self.progress.setValue(min(self.progress.value() + len(items), self.progress.maximum()))
        self.items_ready.emit(items)

    def _on_result_ready(self, result: object) -> None:
        self.hide()
        self.succeeded.emit(result)

    def _on_failed(self, error: Exception) -> None:
        summary = f"{self._title}: failed."
        self.show_message(summary, "warning")
        self.aborted.emit()
        cause = format_user_error(error)
        if cause is None:
            raise error
        deidentified = f"{summary} Turn off Hide patient details to see the cause."
        self.show_message(capitalize_message(cause), "warning", deidentified=deidentified)
