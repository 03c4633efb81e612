"""Builds one edition and its packages into dist/: `pyinstaller -y build.spec -- clinic`."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from PyInstaller.utils.hooks import copy_metadata

sys.path.insert(0, SPECPATH)

from octviewer import __version__
from resources.installer import contents
from resources.installer.icon import write_icon
from resources.installer.notices import write_notices
from resources.installer.packages import write_packages

parser = argparse.ArgumentParser("pyinstaller -y build.spec --")
parser.add_argument("edition", nargs="?", choices=["clinic", "full"], default="clinic")
parser.add_argument("--xz", type=int, choices=range(10), default=6, help="compression on Linux")
parser.add_argument("--no-packages", action="store_true", help="build only the frozen directory")
options = parser.parse_args()
full = options.edition == "full"
name = "octviewer-full" if full else "octviewer"
work_directory = Path(workpath).absolute()

binaries = list(contents.list_python_libraries())
datas = list(contents.list_data_files(full))
sources = {}
if full:
    binaries += contents.list_torch_libraries()
    for library in ("accelerate", "onnx", "onnxscript", "timm"):
        datas += copy_metadata(library, recursive=True)  # they ask for each other's versions
    # The ONNX exporter reads the source of the functions that it traces.
    sources = dict.fromkeys(["octviewer", "onnxscript"], "pyz+py")

analysis = Analysis(
    [str(contents.ROOT / "resources/installer/launch.py")],
    pathex=[SPECPATH],
    binaries=binaries,
    datas=datas,
    hiddenimports=contents.list_hidden_imports(full),
    excludes=contents.list_excluded_modules(full),
    hooksconfig={"matplotlib": {"backends": ["Agg", "PDF", "SVG"] if full else "Agg"}},
    module_collection_mode=sources,
)
excluded_hooks = ["pyi_rth_mplconfig"]  # it discards the font cache after every run
if sys.platform == "linux":
    analysis.exclude_system_libraries(contents.BUNDLED_SYSTEM_LIBRARIES)
    # It loads Qt for every command, and leaves QT_PLUGIN_PATH set for programs that we open.
    excluded_hooks.append("pyi_rth_pyside6")
scripts = [entry for entry in analysis.scripts if entry[0] not in excluded_hooks]
collected = [entry for entry in analysis.binaries + analysis.datas if contents.is_used(entry[0])]

licenses_path = work_directory / "LICENCES.txt"
write_notices(licenses_path, (source for _, source, _ in [*analysis.pure, *collected] if source))
collected.append(("octviewer/resources/LICENCES.txt", str(licenses_path), "DATA"))

icon = None
if extension := {"win32": "ico", "darwin": "icns"}.get(sys.platform):
    icon = str(write_icon(work_directory / f"octviewer.{extension}"))
has_console = {"octviewer": sys.platform != "darwin"}
if sys.platform == "win32":
    has_console["octviewer-window"] = False
archive = PYZ(analysis.pure)
programs = [
    EXE(
        archive,
        scripts,
        [("X utf8", None, "OPTION")],  # a frozen program ignores PYTHONIOENCODING
        exclude_binaries=True,
        name=program,
        console=console,
        icon=icon,
    )
    for program, console in has_console.items()
]
collection = COLLECT(*programs, collected, name=name)
shutil.copy(licenses_path, collection.name)
if sys.platform == "linux":  # only Python's own: stripping breaks some wheels' libraries
    internal = Path(collection.name, "_internal")
    python = [*internal.glob("libpython*"), *internal.glob("python3*/lib-dynload/*")]
    subprocess.check_call(["strip", "--strip-debug", *python])
if sys.platform == "darwin":
    BUNDLE(
        collection,
        name=f"{name}.app",
        icon=icon,
        version=__version__,
        bundle_identifier="org.octviewer.octviewer",
        info_plist={"CFBundleName": "octviewer", "CFBundleDisplayName": "octviewer"},
    )

if not options.no_packages:
    for package in write_packages(Path(collection.name).absolute(), work_directory, options.xz):
        print(f"{package}: {package.stat().st_size / 1e6:.0f} MB")
