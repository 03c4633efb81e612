from pathlib import Path

import pytest
from PIL import Image
from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QLabel, QMainWindow

from octviewer.core.error_log import get_log_path
from octviewer.core.resources import get_manual_directory
from octviewer.gui.help import AboutDialog, ManualDialog, populate_help_menu
from octviewer.gui.theme import apply_theme


@pytest.fixture
def parent(qapp, qtbot):
    if not qapp.styleSheet():
        apply_theme(qapp)
    qtbot.addWidget(parent := QMainWindow())
    return parent


@pytest.fixture
def manual(parent, tmp_path):
    Image.new("L", (3000, 100)).save(tmp_path / "wide.png")
    filler = "\n\ntext" * 200
    (tmp_path / "README.md").write_text("# Index\n\n![screenshot](wide.png)")
    (tmp_path / "Guide.md").write_text(f"# Guide{filler}\n\n## The `ETDRS` grid{filler}")
    dialog = ManualDialog(tmp_path, parent)
    dialog.show()
    assert dialog.page_list.currentItem().text() == "Index"
    return dialog


def test_help_menu_manual_opens_packaged_page(parent):
    populate_help_menu(menu := parent.menuBar().addMenu("Help"), parent)
    menu.actions()[0].trigger()
    browser = parent.findChild(ManualDialog).browser
    assert Path(browser.source().toLocalFile()).parent == get_manual_directory()
    assert browser.toPlainText()


def test_manual_link_with_fragment_scrolls_to_heading(manual):
    manual.browser.anchorClicked.emit(QUrl("Guide.md#the-etdrs-grid"))
    assert manual.page_list.currentItem().text() == "Guide"
    heading = manual.browser.document().find("The ETDRS grid")
    assert 0 <= manual.browser.cursorRect(heading).center().y() < manual.browser.height() / 4


def test_manual_search_filters_pages_and_selects_match(manual, qtbot):
    qtbot.keyClicks(manual.search, "etdrs")
    qtbot.keyClick(manual.search, Qt.Key.Key_Return)
    assert [manual.page_list.isRowHidden(row) for row in (0, 1)] == [True, False]
    assert manual.browser.textCursor().selectedText() == "ETDRS"


def test_manual_wide_image_fits_viewport(manual):
    assert manual.browser.document().size().width() <= manual.browser.viewport().width()


def test_about_dialog_copies_log_path_without_displaying_it(qtbot):
    dialog = AboutDialog(None)
    qtbot.addWidget(dialog)
    assert not [label for label in dialog.findChildren(QLabel) if "errors.log" in label.text()]
    dialog.copy_button.click()
    assert QGuiApplication.clipboard().text() == str(get_log_path())
