"""The entry point of the `octviewer` program, and the only place that configures the process."""

import logging
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper

from octviewer.cli.arguments import parse_arguments
from octviewer.core.edition import require_full_edition
from octviewer.core.errors import InputError, format_user_error
from octviewer.core.memory import disable_heap_trimming

_LOG_LEVELS = {
    "trainer": logging.INFO,
    "timm": logging.ERROR,  # It warns that a backbone has no classifier.
    # The readers report a corrupt file themselves, and these messages can quote patient data.
    "pydicom": logging.CRITICAL,
    "tifffile": logging.CRITICAL,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code."""
    # Scans are processed in parallel already. BLAS threads would only compete.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    options = parse_arguments(sys.argv[1:] if argv is None else argv)
    _configure_process(options.command)
    try:
        if options.module == "trainer":
            require_full_edition(f"`octviewer {options.command}`")
        module = import_module(f"octviewer.cli.{options.module}")
        getattr(module, f"run_{options.command}")(options)
    except (InputError, OSError) as error:
        print("octviewer:", format_user_error(error), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("octviewer: interrupted", file=sys.stderr)
        return 130
    return 0


def _configure_process(command: str) -> None:
    if command != "window":
        disable_heap_trimming()
    if isinstance(sys.stdout, TextIOWrapper):  # A file name may not be encodable.
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    for name, level in _LOG_LEVELS.items():
        logging.getLogger(name).setLevel(level)
    warnings.filterwarnings("ignore", module=r"pydicom\.")
