"""The Help menu: the manual viewer, the mouse reference and the About dialog."""

import re
from pathlib import Path

from PySide6.QtCore import Qt, QUrl, qVersion
from PySide6.QtGui import (
    QDesktopServices,
    QGuiApplication,
    QKeySequence,
    QShortcut,
    QTextBlock,
    QTextCharFormat,
    QTextCursor,
    QTextLength,
)
from PySide6.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QGridLayout,
    QLineEdit,
    QListWidget,
    QMenu,
    QPlainTextEdit,
    QTabWidget,
    QTextBrowser,
    QVBoxLayout,
    QWidget,
)

from octviewer import __version__
from octviewer.analysis.credits import get_data_credits
from octviewer.core.edition import get_edition_name
from octviewer.core.error_log import get_log_path
from octviewer.core.resources import get_manual_directory, get_resource_path
from octviewer.gui.widgets.controls import add_menu_action
from octviewer.gui.widgets.dialogs import show_message
from octviewer.gui.widgets.text import create_label

_LICENSES_FILE = get_resource_path("LICENCES.txt")
"""Written when an installer is built. After a pip install, each library has its own."""
_INDEX_PAGE = "README.md"
_MOUSE_HELP = """\
Wheel: scroll through a volume’s B-scans, or zoom a single B-scan
Ctrl+wheel: zoom
Drag: pan, or apply the selected tool
Middle-drag: pan with any tool
Right-click: name or delete a caliper, or delete a control point
Right-drag: window and level
Double-click: fit to view
Click a measurement: show its en face map
Click a probability bar: show that label’s heatmap
Click the en face image or the B-scan strip: select that B-scan

The View and Scan menus list every keyboard shortcut."""


class ManualDialog(QDialog):
    """Renders the Markdown pages under `directory`, with full-text search."""

    def __init__(self, directory: Path, parent: QWidget) -> None:
        super().__init__(parent, Qt.WindowType.Window)
        self.setWindowTitle("octviewer manual")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(1100, 700)
        paths = sorted(directory.rglob("*.md"), key=lambda path: (path.name != _INDEX_PAGE, path))
        self._pages = {path: path.read_text(encoding="utf-8") for path in paths}
        self.search = QLineEdit(placeholderText="Search the manual", clearButtonEnabled=True)
        self.page_list = QListWidget()
        self.page_list.setWordWrap(True)
        self.page_list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.page_list.addItems(
            [text.partition("\n")[0].strip("# ") for text in self._pages.values()]
        )
        self.browser = QTextBrowser(openLinks=False)
        self.browser.document().setDocumentMargin(20)
        layout = QGridLayout(self)
        layout.addWidget(self.search, 0, 0)
        layout.addWidget(self.page_list, 1, 0)
        layout.addWidget(self.browser, 0, 1, 2, 1)
        layout.setColumnStretch(1, 1)
        self.search.textChanged.connect(self._on_search_changed)
        self.search.returnPressed.connect(self._find_next)
        self.page_list.currentRowChanged.connect(self._on_page_selected)
        self.browser.anchorClicked.connect(self._on_link_clicked)
        QShortcut(QKeySequence.StandardKey.Find, self, self.search.setFocus)
        self.page_list.setCurrentRow(0)

    def _on_page_selected(self, row: int) -> None:
        self.browser.setSource(QUrl.fromLocalFile(list(self._pages)[row]))
        block = self.browser.document().begin()
        while block.isValid():
            _format_block(block)
            block = block.next()
        self._find_next()

    def _on_link_clicked(self, link: QUrl) -> None:
        url = self.browser.source().resolved(link)
        if not url.isLocalFile():
            QDesktopServices.openUrl(url)
        elif (path := Path(url.toLocalFile())) in self._pages:
            self.search.clear()
            self.page_list.setCurrentRow(list(self._pages).index(path))
            self.browser.scrollToAnchor(url.fragment())

    def _on_search_changed(self, query: str) -> None:
        matches = [query.casefold() in text.casefold() for text in self._pages.values()]
        for row, is_match in enumerate(matches):
            self.page_list.setRowHidden(row, not is_match)
        if any(matches) and not matches[self.page_list.currentRow()]:
            self.page_list.setCurrentRow(matches.index(True))
        elif query:
            self.browser.moveCursor(QTextCursor.MoveOperation.Start)
            self._find_next()

    def _find_next(self) -> None:
        query = self.search.text()
        if not self.browser.find(query):
            self.browser.moveCursor(QTextCursor.MoveOperation.Start)
            self.browser.find(query)


def _format_block(block: QTextBlock) -> None:
    """Add what Qt's Markdown importer omits: GitHub-style heading anchors, and fitted images."""
    if block.blockFormat().headingLevel():
        slug = re.sub(r"[^\w -]", "", block.text().lower()).replace(" ", "-")
        anchor_format = QTextCharFormat()
        anchor_format.setAnchor(True)
        anchor_format.setAnchorNames([slug])
        cursor = QTextCursor(block)
        block_format = block.blockFormat()
        block_format.setTopMargin(18)
        block_format.setBottomMargin(6)
        cursor.setBlockFormat(block_format)
        cursor.movePosition(QTextCursor.MoveOperation.Right, QTextCursor.MoveMode.KeepAnchor)
        cursor.mergeCharFormat(anchor_format)
    for span in block.textFormats():
        if span.format.isImageFormat():
            image_format = span.format.toImageFormat()
            image_format.setMaximumWidth(QTextLength(QTextLength.Type.PercentageLength, 100))
            cursor = QTextCursor(block)
            cursor.setPosition(block.position() + span.start)
            cursor.setPosition(cursor.position() + span.length, QTextCursor.MoveMode.KeepAnchor)
            cursor.setCharFormat(image_format)


class AboutDialog(QDialog):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("About octviewer")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(720, 560)
        credits = ["Training data of the shipped models:", *get_data_credits()]
        pages = {"Data credits": "\n\n".join(credits)}
        if _LICENSES_FILE.is_file():
            pages["Licences"] = _LICENSES_FILE.read_text(encoding="utf-8")
        self.tabs = QTabWidget()
        for title, text in pages.items():
            self.tabs.addTab(QPlainTextEdit(text, readOnly=True), title)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        buttons.rejected.connect(self.reject)
        # The path is not displayed, since Hide patient details hides every path.
        self.copy_button = buttons.addButton(
            "Copy the error log’s path", QDialogButtonBox.ButtonRole.ActionRole
        )
        self.copy_button.clicked.connect(
            lambda: QGuiApplication.clipboard().setText(str(get_log_path()))
        )
        summary = (
            f"The {get_edition_name()} edition, under the MIT licence. It works offline.\n"
            f"It uses Qt {qVersion()} and PySide6, © The Qt Company Ltd. and other contributors,"
            " under the GNU Lesser General Public License, version 3."
        )
        layout = QVBoxLayout(self)
        layout.setSpacing(12)
        layout.addWidget(create_label(f"octviewer {__version__}", "headline"))
        layout.addWidget(create_label(summary, wrap=True))
        layout.addWidget(self.tabs, stretch=1)
        layout.addWidget(buttons)


def populate_help_menu(menu: QMenu, window: QWidget) -> None:
    add_menu_action(menu, "&Manual", lambda: _show_manual(window), "F1")
    add_menu_action(menu, "Mouse &controls", lambda: show_message(window, "Mouse", _MOUSE_HELP))
    add_menu_action(menu, "&About octviewer", lambda: AboutDialog(window).open())


def _show_manual(window: QWidget) -> None:
    dialog = window.findChild(ManualDialog) or ManualDialog(get_manual_directory(), window)
    dialog.show()
    dialog.activateWindow()
