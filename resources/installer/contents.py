"""The contents of the frozen program. Modules and resources are discovered, not listed."""

import re
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from octviewer.inference.bundle import WEIGHTS_FILE

ROOT = Path(__file__).parents[2]

# Libraries import these only if they are installed. readline is under the GPL.
_ALWAYS_EXCLUDED = """
_pytest IPython mypy OpenGL imageio pip PyInstaller pytest readline tkinter
triton PIL._avif PySide6.QtNetwork PySide6.QtTest PySide6.QtUiTools
"""
_FULL_ONLY = """
accelerate cuda huggingface_hub jinja2 onnx onnxscript pandas pytorch_grad_cam rich
safetensors setuptools skimage sklearn statsmodels sympy timm torch torchvision yaml
"""
# The codecs that TIFF, DICOM and vendor files use. The others would add 45 MB.
_CODECS = """
ccitt deflate imcd jpeg jpeg2k jpegls jpegsof3 jpegxl jpegxr lerc ljpeg lzma png shared
shared_cython webp zlib zstd
"""
_UNUSED_FILES = re.compile(
    r"""
    PySide6/(Qt/)?translations/
    | PySide6/(Qt/)?plugins/(
        egldeviceintegrations/ | generic/ | platformthemes/.*gtk
        | wayland-shell-integration/(?!libxdg)
        | imageformats/(?!.*svg) | platforminputcontexts/.*virtualkeyboard
        | platforms/(?!.*q(xcb|wayland|offscreen|windows|cocoa)))
    | Qt6?(Egl|Network|Pdf|Qml|Quick|WlShell|VirtualKeyboard)  # the last is under the GPL
    | opengl32sw | cv2/data/.*xml | mpl-data/(images|sample_data)/
    | libonnxruntime\.  # the Python module has its own copy
    """,
    re.VERBOSE,
)
BUNDLED_SYSTEM_LIBRARIES = [
    *(
        f"libxcb-{name}.*"
        for name in ("cursor", "icccm", "image", "keysyms", "render-util", "util")
    ),
    *("libbz2.*", "libffi.*", "libsqlite3.*"),
]
"""Those that a Linux desktop may lack. The others must match the system's drivers and fonts."""


def list_hidden_imports(full: bool) -> list[str]:
    """Return the modules that are imported dynamically."""
    packages = ["octviewer", "trainer"] if full else ["octviewer"]
    sources = (file for package in packages for file in (ROOT / package).rglob("*.py"))
    names = (".".join(file.relative_to(ROOT).with_suffix("").parts) for file in sources)
    return [
        *sorted(name.removesuffix(".__init__") for name in names),
        *(f"imagecodecs._{name}" for name in _CODECS.split()),
    ]


def list_excluded_modules(full: bool) -> list[str]:
    return _ALWAYS_EXCLUDED.split() + ([] if full else _FULL_ONLY.split())


def list_data_files(full: bool) -> Iterator[tuple[str, str]]:
    """Yield each data file and its destination directory."""
    excluded = {"installer", "install.sh", "__pycache__", *([] if full else [WEIGHTS_FILE])}
    for file in sorted((ROOT / "resources").rglob("*")):
        relative = file.relative_to(ROOT)
        if file.is_file() and excluded.isdisjoint(relative.parts):
            yield str(file), str("octviewer" / relative.parent)
    for file in sorted((ROOT / "docs").rglob("*.*")):
        yield str(file), str("octviewer/manual" / file.parent.relative_to(ROOT / "docs"))


def list_torch_libraries() -> Iterator[tuple[str, str]]:
    """Yield the shared libraries that are loaded at run time, which PyInstaller cannot detect."""
    for pattern in ("*.so", "*.pyd", "*.dll"):
        yield from _list_package_files("torchvision", pattern)
    if find_spec("nvidia"):
        yield from _list_package_files("nvidia", "*/lib/lib*.so.*")


def list_python_libraries() -> Iterator[tuple[str, str]]:
    """Yield a relocatable Python's own copies of system libraries, which can be newer."""
    for name in ("libexpat.so.1", "liblzma.so.5", "libz.so.1", "libzstd.so.1"):
        if (path := Path(sys.base_prefix, "lib", name)).exists():
            yield str(path), "."


def is_used(destination: str) -> bool:
    return not _UNUSED_FILES.search(Path(destination).as_posix())


def _get_package_directory(package: str) -> Path:
    spec = find_spec(package)
    assert spec is not None
    assert spec.submodule_search_locations is not None
    return Path(next(iter(spec.submodule_search_locations)))


def _list_package_files(package: str, pattern: str) -> Iterator[tuple[str, str]]:
    directory = _get_package_directory(package)
    for file in sorted(directory.glob(pattern)):
        yield str(file), str(file.parent.relative_to(directory.parent))
