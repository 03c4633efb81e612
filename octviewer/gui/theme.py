"""The application's colors, palette and style sheet."""

from string import Template

import pyqtgraph
from PySide6.QtGui import QColor, QIcon, QPalette
from PySide6.QtWidgets import QApplication

from octviewer.core.resources import get_resource_path

CANVAS = "#07090b"
PANEL = "#14181d"
RAISED = "#20262e"
LINE = "#2c343e"
TEXT = "#dde3ea"
MUTED = "#8f9baa"
ACCENT = "#5cb3f0"
SELECTED = "#1d3850"
URGENT = "#ff8577"
WARNING = "#f0c65a"
HEALTHY = "#6fcf9f"

_ICONS = get_resource_path("icons")


def load_app_icon() -> QIcon:
    return QIcon(str(_ICONS / "octviewer.svg"))


def apply_theme(application: QApplication) -> None:
    application.setStyle("Fusion")
    font = application.font()
    font.setFamilies(["Inter", *font.families()])
    application.setFont(font)
    palette = QPalette(QColor(RAISED), QColor(PANEL))
    role = QPalette.ColorRole
    for roles, color in [
        ((role.WindowText, role.Text, role.ButtonText, role.HighlightedText), TEXT),
        ((role.Base, role.AlternateBase), PANEL),
        ((role.PlaceholderText,), MUTED),
        ((role.Highlight,), SELECTED),
        ((role.Accent, role.Link), ACCENT),
    ]:
        for color_role in roles:
            palette.setColor(color_role, QColor(color))
    application.setPalette(palette)
    style_sheet = Template(get_resource_path("theme.qss").read_text(encoding="utf-8"))
    application.setStyleSheet(style_sheet.substitute(globals(), ICONS=_ICONS.as_posix()))
    application.setWindowIcon(load_app_icon())
    pyqtgraph.setConfigOptions(imageAxisOrder="row-major", background=PANEL, foreground=MUTED)
