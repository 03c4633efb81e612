import sqlite3
import threading

import pyqtgraph
import pytest
from PySide6.QtCore import QEvent, QSettings, QTimer

from octviewer.classification.bundle import load_classifier_bundle
from octviewer.gui.main_window import MainWindow
from octviewer.gui.theme import apply_theme
from octviewer.gui.workers import wait_until_idle
from tests.support.fake_engine import use_fake_engine
from tests.support.window import open_and_wait


@pytest.fixture
def fake_engine(monkeypatch):
    use_fake_engine(monkeypatch)


@pytest.fixture
def open_window(qapp, qtbot, tmp_path, monkeypatch):
    """Fail the test if a window opens SQLite on the UI thread, or leaks a thread or a timer."""
    if not qapp.styleSheet():
        apply_theme(qapp)
    pyqtgraph.setConfigOption("mouseRateLimit", 0)  # deliver every synthetic mouse move
    initial_threads = set(threading.enumerate())
    windows = []
    connect = sqlite3.connect
    ui_thread_databases = []

    def record_connect(database, *args, **kwargs):
        if threading.current_thread() is threading.main_thread():
            ui_thread_databases.append(database)
        return connect(database, *args, **kwargs)

    monkeypatch.setattr(sqlite3, "connect", record_connect)

    def create_window():
        settings = QSettings(str(tmp_path / "settings.ini"), QSettings.Format.IniFormat)
        window = MainWindow(load_classifier_bundle(), "cpu", settings)
        windows.append(window)
        window.resize(1366, 700)
        with qtbot.waitActive(window):
            window.show()
            window.activateWindow()
        wait_until_idle(window)
        return window

    yield create_window
    for window in windows:
        window.close()
        window.statusBar().clearMessage()
        qapp.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        assert not [timer for timer in window.findChildren(QTimer) if timer.isActive()]
        window.deleteLater()
    assert not [
        thread for thread in set(threading.enumerate()) - initial_threads if not thread.daemon
    ]
    assert not ui_thread_databases


@pytest.fixture
def window(fake_engine, open_window, scan_directory):
    """A window that has analyzed `scan_directory`, and displays its most urgent scan."""
    window = open_window()
    open_and_wait(window, scan_directory)
    return window
