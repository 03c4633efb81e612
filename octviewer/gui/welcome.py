"""The welcome page and the list of recently opened directories."""

from functools import partial
from pathlib import Path
from typing import cast

from PySide6.QtCore import QSettings, Qt, Signal
from PySide6.QtWidgets import QLabel, QPushButton, QVBoxLayout, QWidget

from octviewer.gui.theme import load_app_icon
from octviewer.gui.widgets.text import create_label, escape_mnemonics

_CENTER = Qt.AlignmentFlag.AlignHCenter
_MAX_RECENT_COUNT = 8


class WelcomePage(QWidget):
    browse_requested = Signal()
    paths_selected = Signal(object)

    def __init__(self, recent_directories: list[Path]) -> None:
        super().__init__()
        logo = QLabel()
        logo.setPixmap(load_app_icon().pixmap(88))
        self.open_button = QPushButton("Open a directory…")
        self.open_button.setProperty("role", "primary")
        self.open_button.clicked.connect(self.browse_requested)
        self.demo_button = QPushButton("Try a simulated demo data set")
        self.demo_button.setProperty("role", "link")
        self.recent = QWidget()
        links = QVBoxLayout(self.recent)
        links.setSpacing(0)
        links.addWidget(create_label("RECENT", "section"), alignment=_CENTER)
        for path in recent_directories[:5]:
            elided_path = self.fontMetrics().elidedText(str(path), Qt.TextElideMode.ElideLeft, 520)
            link = QPushButton(escape_mnemonics(elided_path))
            link.setProperty("role", "link")
            link.clicked.connect(partial(self._on_link_clicked, path))
            links.addWidget(link, alignment=_CENTER)

        layout = QVBoxLayout(self)
        layout.setSpacing(12)
        layout.addStretch(2)
        for widget in (
            logo,
            create_label("octviewer", "headline"),
            create_label("Triage, measurement and review of retinal OCT scans."),
            create_label(),
            self.open_button,
            create_label("or drop images, DICOM files or scanner exports here", "muted"),
            self.demo_button,
            create_label(),
            self.recent,
        ):
            layout.addWidget(widget, alignment=_CENTER)
        layout.addStretch(3)
        self.recent.setVisible(bool(recent_directories))

    def _on_link_clicked(self, path: Path) -> None:
        self.paths_selected.emit([path])


class RecentDirectories:
    def __init__(self, settings: QSettings) -> None:
        self._settings = settings

    @property
    def directories(self) -> list[Path]:
        return [Path(path) for path in cast(list[str], self._settings.value("recent", [], list))]

    def add(self, paths: list[Path]) -> None:
        directories = dict.fromkeys([*filter(Path.is_dir, paths), *self.directories])
        self._settings.setValue("recent", [str(path) for path in directories][:_MAX_RECENT_COUNT])

    def clear(self) -> None:
        self._settings.remove("recent")
        dialog_settings = QSettings("QtProject")  # holds QFileDialog's directory history
        for key in ("FileDialog/history", "FileDialog/lastVisited"):
            dialog_settings.remove(key)
