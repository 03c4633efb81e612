"""Driving the main window with keyboard and mouse events."""

from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractButton, QApplication, QLabel, QLineEdit, QWidget

from octviewer.gui.workers import wait_until_idle

LEFT_BUTTON = Qt.MouseButton.LeftButton
NO_MODIFIER = Qt.KeyboardModifier.NoModifier
CONTROL = Qt.KeyboardModifier.ControlModifier


def open_and_wait(window, *paths):
    window.open_paths(list(paths))
    wait_until_idle(window, timeout_s=90)


def send_keys(*keys, modifier=NO_MODIFIER):
    """Send each `Qt.Key`, and each character of a string, to the widget that has the focus."""
    for key in keys:
        for single_key in key if isinstance(key, str) else [key]:
            QTest.keyClick(QApplication.focusWidget(), single_key, modifier)


def press_keys(window, *keys, modifier=NO_MODIFIER):
    """Like `send_keys`, but wait for background work after each argument."""
    for key in keys:
        send_keys(key, modifier=modifier)
        wait_until_idle(window, timeout_s=90)


def drag_mouse(widget, *points, button=LEFT_BUTTON):
    QTest.mouseMove(widget, points[0])
    QTest.mousePress(widget, button, pos=points[0])
    for point in points[1:]:
        QTest.mouseMove(widget, point)
    QTest.mouseRelease(widget, button, pos=points[-1])


def scroll_wheel(widget, position, notch_count):
    position = QPointF(position)
    event = QWheelEvent(
        position,
        position,
        QPoint(),
        QPoint(0, 120 * notch_count),
        Qt.MouseButton.NoButton,
        NO_MODIFIER,
        Qt.ScrollPhase.NoScrollPhase,
        False,
    )
    QApplication.sendEvent(widget, event)


def map_from_image(canvas, x, y):
    return canvas.mapFromScene(canvas.main_pane.mapViewToScene(QPointF(x, y)))


def list_item_stems(window):
    return [item.bscan_id.path.stem for item in window.review.worklist.model.items]


def get_item(window, stem):
    return next(item for item in window.session.worklist.items if item.bscan_id.path.stem == stem)


def get_visible_text(window):
    """Return the title, the status message, and the text and tooltip of each visible widget."""
    texts = [window.windowTitle(), window.statusBar().currentMessage()]
    for widget in filter(QWidget.isVisible, window.findChildren(QWidget)):
        texts.append(widget.toolTip())
        if isinstance(widget, QLineEdit):
            texts.append(widget.displayText())
        elif isinstance(widget, QLabel | QAbstractButton):
            texts.append(widget.text())
    return "\n".join(texts)
