"""`octviewer [PATH...]`."""

import os
import sys
from argparse import Namespace

from octviewer.core.errors import InputError

_DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")


def run_window(options: Namespace) -> None:
    if sys.platform == "linux" and not any(map(os.environ.get, _DISPLAY_VARIABLES)):
        raise InputError("there is no display: use `octviewer analyze`")
    try:
        from octviewer.gui.application import create_main_window
    except ImportError as error:
        raise InputError(
            f"the window cannot load Qt ({error}): docs/installing.md lists what it needs"
        ) from error
    application, _window = create_main_window(
        options.paths,
        options.model,
        options.device,
        stacks=options.stack,
        segmentation_model=options.segmentation_model,
    )
    application.exec()
