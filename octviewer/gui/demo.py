"""A small simulated data set, for trying the application without patient data."""

from pathlib import Path

import numpy as np
import platformdirs

from octviewer import __version__
from octviewer.core.files import create_hdf5
from octviewer.phantom.parameters import PhantomParameters, replace_parameters
from octviewer.phantom.presets import load_preset
from octviewer.phantom.renderer import Renderer
from octviewer.phantom.volumes import get_volume_bscans, render_fundus

_BSCAN_COUNT = 31
_VOLUMES: dict[str, dict[str, object]] = {
    "macular oedema, visit 1": {"pathology": "DME", "lesion.severity": 0.7, "seed": 1},
    "macular oedema, visit 2": {
        "pathology": "DME",
        "lesion.severity": 0.35,
        "seed": 1,
        "take": 100,
    },
    "normal macula": {"pathology": "NORMAL", "seed": 2},
}
_LINE_SCANS = {
    "macular hole": "MH",
    "neovascularisation": "CNV",
    "drusen": "DRUSEN",
    "serous detachment": "CSR",
}


def create_demo_dataset() -> Path:
    """Write the missing files to the cache, and return their directory."""
    cache_directory = platformdirs.user_cache_path("octviewer", appauthor=False)
    directory = cache_directory / f"demo-{__version__}" / "Simulated demo"
    preset = load_preset()
    directory.mkdir(parents=True, exist_ok=True)
    for name, overrides in _VOLUMES.items():
        _write_volume(
            directory / f"Simulated {name}.h5", replace_parameters(preset, overrides), _BSCAN_COUNT
        )
    for seed, (name, label) in enumerate(_LINE_SCANS.items(), 3):
        _write_volume(
            directory / f"Simulated {name}.h5",
            replace_parameters(preset, {"pathology": label, "seed": seed}),
            1,
        )
    return directory


def _write_volume(path: Path, parameters: PhantomParameters, bscan_count: int) -> None:
    if path.exists():
        return
    renderer = Renderer()
    with create_hdf5(path) as file:
        file["scans"] = np.stack(
            [renderer.render_image(bscan) for bscan in get_volume_bscans(parameters, bscan_count)]
        )
        file.attrs.update(axial_um=parameters.scan.axial_um, lateral_um=parameters.scan.lateral_um)
        file.attrs.update(patient=f"simulated-{parameters.seed}", eye=str(parameters.eye.side))
        if bscan_count > 1:
            file["fundus"] = render_fundus(parameters)
            file.attrs["slice_um"] = 1000 * parameters.scan.width_mm / (bscan_count - 1)
