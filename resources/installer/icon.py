"""The icon in the form that Windows and macOS need."""

from pathlib import Path

from PIL import Image
from PySide6.QtCore import QSize
from PySide6.QtGui import QImageReader

from resources.installer.contents import ROOT

SVG = ROOT / "resources/icons/octviewer.svg"


def write_icon(path: Path) -> Path:
    """The file extension of `path`, .ico or .icns, selects the format."""
    reader = QImageReader(str(SVG))
    png_path = path.with_suffix(".png")
    reader.setScaledSize(QSize(1024, 1024))
    reader.read().save(str(png_path))
    with Image.open(png_path) as image:
        image.save(path)
    return path
