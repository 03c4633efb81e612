"""The interface between an image pane and the tool that handles its mouse events."""

import numpy as np
from PySide6.QtCore import Qt

from octviewer.segmentation.edits import Point


class MouseTool:
    """Points are in image coordinates. This base class leaves every event to the pane."""

    def begin_drag(self, point: Point) -> bool:
        """Return whether the tool takes this drag of the left button. Otherwise it pans."""
        return False

    def continue_drag(self, point: Point, *, is_finished: bool) -> None:
        pass

    def handle_click(self, point: Point, button: Qt.MouseButton, *, is_double: bool) -> bool:
        """Return whether the tool has used the click."""
        return False

    def handle_hover(self, point: Point | None) -> Qt.CursorShape:
        """Return the cursor for `point`, which is None outside the pane."""
        return Qt.CursorShape.ArrowCursor


def find_nearest_index(distances: list[float], max_distance: float) -> int | None:
    """Of equal distances, the last is selected, since the latest mark is drawn on top."""
    if min(distances, default=np.inf) > max_distance:
        return None
    return len(distances) - 1 - int(np.argmin(distances[::-1]))
