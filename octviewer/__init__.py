"""Classification, heatmaps, thickness and physics maps for retinal OCT.

Each function is imported on first use, so `import octviewer` is fast. Invalid input raises
`InputError`.

Simulate a B-scan with its ground truth:

>>> import octviewer
>>> simulation = octviewer.simulate(pathology="NORMAL", seed=1)
>>> simulation.image.shape
(496, 512)

Open a file or a directory:

>>> from PIL import Image
>>> Image.fromarray(simulation.image).save("scan.png")
>>> [volume] = octviewer.open_volumes("scan.png")
>>> volume.bscan_count
1

Classify, segment and measure a volume, with the default model or another:

>>> analysis = octviewer.analyze_volume(volume)
>>> analysis.label
'NORMAL'
>>> analysis.measurements.boundaries.rows["ILM"].shape
(1, 512)
>>> model = octviewer.load_model("psf", device="cpu")
>>> [result] = octviewer.analyze_volume(volume, model).results
>>> result.maps["heatmap"].ndim
2

Fit the phantom to a scan, and simulate another pathology with the fitted parameters:

>>> fit = octviewer.fit_phantom(volume, pathology="NORMAL")
>>> octviewer.simulate(pathology="DME", preset=fit.phantom).image.dtype
dtype('uint8')
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from octviewer.analysis.service import load_model
    from octviewer.analysis.volume import analyze_volume
    from octviewer.core.errors import InputError
    from octviewer.phantom.api import fit_phantom, simulate
    from octviewer.scans.discovery import open_volumes

__version__ = "0.4.0"
__all__ = ["InputError", "analyze_volume", "fit_phantom", "load_model", "open_volumes", "simulate"]

_MODULE_BY_NAME = {
    "InputError": "core.errors",
    "analyze_volume": "analysis.volume",
    "fit_phantom": "phantom.api",
    "load_model": "analysis.service",
    "open_volumes": "scans.discovery",
    "simulate": "phantom.api",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
