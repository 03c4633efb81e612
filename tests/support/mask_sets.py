"""B-scans of one bright band with exact masks, and an engine that segments the band."""

import json

import numpy as np
from PIL import Image

from octviewer.inference.bundle import CARD_FILE, ONNX_FILE, WEIGHTS_FILE
from octviewer.inference.engine import Engine

SHAPE = (200, 300)
MASK_VALUES = {0: "vitreous", 1: "retina", 2: "below BM", 3: "IRF"}
RETINA_CLASSES = ["RNFL", "GCL_IPL", "INL", "OPL", "ONL", "PHOTORECEPTORS", "RPE"]
VALIDATION_PATIENT = "p2"
"""At the default `validation_fraction`."""
_LAYER_FRACTIONS = np.array([0, 0.1, 0.3, 0.4, 0.5, 0.8, 0.9, 0.9, 1, 1])


def draw_band(seed=0, cyst_radius=0):
    """Return an image of a sloping band 50 rows thick, and its mask of `MASK_VALUES`."""
    y, x = np.indices(SHAPE) + 0.5
    depth = y - (60 + 0.08 * x)
    mask = np.digitize(depth, [0, 50]).astype(np.uint8)
    mask[np.hypot(x - 100, depth - 22) < cyst_radius] = 3
    image = np.random.default_rng(seed).normal(np.where(mask == 1, 190, 25), 5)
    return image.clip(0, 255).astype(np.uint8), mask


def write_mask_set(directory, **stems_by_split):
    """The cyst's radius increases with each B-scan of a split."""
    for split, stems in stems_by_split.items():
        for index, stem in enumerate(stems):
            arrays = draw_band(index, cyst_radius=8 + index)
            for name, array in zip(("images", "masks"), arrays, strict=True):
                (directory / split / name).mkdir(parents=True, exist_ok=True)
                Image.fromarray(array).save(directory / split / name / f"{stem}.png")
    (directory / "classes.json").write_text(json.dumps(MASK_VALUES))
    return directory


def write_placeholder_bundle(directory):
    """A bundle without a network, for `BandEngine`."""
    directory.mkdir(parents=True)
    recipe = {"mask_classes": {"retina": RETINA_CLASSES}}
    card = {"task": "segmentation", "format_version": 2, "name": "band", "recipe": recipe}
    (directory / CARD_FILE).write_text(json.dumps(card | {"widths": [4] * 5}))
    for name in (ONNX_FILE, WEIGHTS_FILE):
        (directory / name).touch()
    return directory


class BandEngine(Engine):
    """The retina spans the bright pixels of each column, and dark pixels are IRF.

    `modify` can change the outputs in place.
    """

    def __init__(self, bundle=None, device="cpu", *, modify=lambda outputs: None):
        self._modify = modify

    def run(self, batch, output_names=None):
        is_bright = batch[:, 0] > 120
        top = is_bright.argmax(axis=1)[:, None]
        bottom = is_bright.shape[1] - is_bright[:, ::-1].argmax(axis=1)[:, None]
        outputs = {
            "boundaries": top + (bottom - top) * _LAYER_FRACTIONS[:, None],
            "uncertainty": np.zeros((len(top), 2, top.shape[2])),
            "irf_logits": np.where(is_bright, -5, 5),
            "shrm_logits": np.full(is_bright.shape, -5),
        }
        rows = np.arange(is_bright.shape[1])[:, None]
        outputs["irf_logits"][(rows < top + 4) | (rows > bottom - 4)] = -5
        outputs = {name: array.astype(np.float32) for name, array in outputs.items()}
        self._modify(outputs)
        return outputs
