"""LICENCES.txt: the data credits, and the license of everything in the frozen program."""

import os
import platform
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.metadata import Distribution, distributions, version
from pathlib import Path
from subprocess import check_output

from octviewer import __version__
from octviewer.analysis.credits import get_data_credits
from resources.installer.contents import ROOT

_LICENSE_FILE = re.compile(r"licen[cs]e|copying|notice|legal code", re.IGNORECASE)
_CODE = {".py", ".pyc", ".pyi", ".so", ".pyd", ".json", ".h"}
_QT = """\
The window uses Qt and PySide6, copyright The Qt Company Ltd. and other contributors, under the GNU
Lesser General Public License, version 3. That licence follows, with the GNU General Public License
that it builds on.

They are unmodified shared libraries, in the program's PySide6 and shiboken6 directories. You may
replace them with other builds, or build octviewer against them with its build.spec.

Their source, at this version: https://code.qt.io/cgit/qt/qt5.git (Qt 6 is there too) and
https://code.qt.io/cgit/pyside/pyside-setup.git
The libraries inside Qt, and their licences: https://doc.qt.io/qt-6/licenses-used-in-qt.html"""


def write_notices(path: Path, sources: Iterable[str]) -> None:
    """`sources` are the files that went into the program."""
    included = {os.path.realpath(source) for source in sources}
    qt_licenses = sorted(Path(__file__).with_name("licences").iterdir(), reverse=True)
    python = [
        Path(directory, "LICENSE.txt")
        for directory in (sysconfig.get_path("stdlib"), sys.base_prefix)
    ]
    sections = [
        (f"octviewer {__version__}", _read_texts([ROOT / "LICENSE"])),
        ("Training data of the shipped models", "\n\n".join(get_data_credits())),
        (f"Qt and PySide6 {version('PySide6-Essentials')}", f"{_QT}\n\n{_read_texts(qt_licenses)}"),
        (f"Python {platform.python_version()}", _read_texts([next(filter(Path.is_file, python))])),
        *sorted(_list_python_libraries(included), key=lambda section: section[0].lower()),
        *sorted(set(_list_system_libraries(included))),
    ]
    contents = "Credits and licences\n\n" + "\n".join(f"  {title}" for title, _ in sections)
    texts = (f"{'=' * 72}\n{title}\n{'=' * 72}\n\n{text}" for title, text in sections)
    path.write_text("\n\n".join([contents, *texts]) + "\n", encoding="utf-8")


def _list_python_libraries(included: set[str]) -> Iterator[tuple[str, str]]:
    for library in distributions():
        root = os.path.realpath(str(library.locate_file("")))
        files = [Path(root, file) for file in library.files or []]
        if library.name != "octviewer" and not included.isdisjoint(map(str, files)):
            texts = [
                file
                for file in files
                if _LICENSE_FILE.search(file.name) and file.suffix not in _CODE
            ]
            yield (
                f"{library.name} {library.version}",
                _read_texts(texts) or _format_metadata(library),
            )


def _format_metadata(library: Distribution) -> str:
    """Return the declared license of a wheel that has no license file."""
    fields = ("License-Expression", "License", "Author", "Author-email", "Home-page", "Project-URL")
    get_values = library.metadata.get_all
    return "\n".join(f"{name}: {text}" for name in fields for text in get_values(name) or [])


def _list_system_libraries(included: set[str]) -> Iterator[tuple[str, str]]:
    for source in included:
        if re.match(r"(/usr)?/lib/[^/]+-linux-gnu/", source):
            owner = check_output(["dpkg", "--search", f"*/{Path(source).name}"], text=True)
            package = owner.partition(":")[0]
            yield package, _read_texts([Path("/usr/share/doc", package, "copyright")])


def _read_texts(files: Iterable[Path]) -> str:
    texts = (file.read_text(encoding="utf-8", errors="replace").rstrip() for file in files)
    return f"\n\n{'-' * 72}\n\n".join(dict.fromkeys(texts))
