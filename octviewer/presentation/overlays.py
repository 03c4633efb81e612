"""The overlays of a B-scan, each with its color scale, unit and caption."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np

from octviewer.analysis.physics_maps import PhysicsMaps, apply_file_metadata
from octviewer.classification.card import ClassifierCard
from octviewer.classification.heatmaps import CamMethod, render_heatmap
from octviewer.classification.labels import Labels
from octviewer.classification.results import BScanResult, Prediction
from octviewer.core.arrays import Float32Array
from octviewer.networks.settings import PhysioSpeckSettings
from octviewer.physics.attenuation import to_per_mm
from octviewer.physics.intensity_model import IntensityModel
from octviewer.preprocessing.transform import InputTransform
from octviewer.scans.volume import BScan, Volume

_MAX_OVERLAY_SIDE = 1024
_MU_PER_PIXEL_RANGE = (2e-4, 0.16)
"""Fixed, so that colors are comparable between scans: 0.05 to 41/mm on a Spectralis."""


class OverlayKind(StrEnum):
    NONE = "No overlay"
    HEATMAP = "Heatmap"
    SPECKLE = "Speckle contrast"
    ATTENUATION = "Attenuation"
    NETWORK_EDGE = "Network’s edges"
    NETWORK_SPECKLE = "Network’s speckle"
    NETWORK_ATTENUATION = "Network’s attenuation"


_NETWORK_OUTPUT_NAMES = {
    OverlayKind.NETWORK_EDGE: "edge",
    OverlayKind.NETWORK_SPECKLE: "speckle",
    OverlayKind.NETWORK_ATTENUATION: "attenuation",
}


@dataclass(frozen=True)
class OverlaySettings:
    kind: OverlayKind = OverlayKind.HEATMAP
    label: str | None = None
    """None selects it from the prediction."""
    method: CamMethod = CamMethod.GRAD_CAM_PLUS_PLUS
    layer: str | None = None
    """None selects the last layer."""
    intensity_model: IntensityModel = IntensityModel()
    axial_um_by_height: Mapping[int, float] = field(default_factory=dict)
    """A directory can mix scanners, so an entered spacing applies to images of one height."""

    def get_intensity_model(self, bscan: BScan, volume: Volume) -> IntensityModel:
        axial_um = self.axial_um_by_height.get(bscan.shape[0])
        return apply_file_metadata(replace(self.intensity_model, axial_um=axial_um), bscan, volume)

    @property
    def is_slow(self) -> bool:
        is_built_in = self.method == CamMethod.GRAD_CAM_PLUS_PLUS and self.layer is None
        return self.kind == OverlayKind.HEATMAP and not is_built_in


@dataclass(frozen=True)
class ColorScale:
    """The value range of a color bar."""

    low: float = 0
    high: float = 1
    logarithmic: bool = False

    @property
    def midpoint(self) -> float:
        return (self.low * self.high) ** 0.5 if self.logarithmic else (self.low + self.high) / 2

    def normalize(self, values: Float32Array) -> Float32Array:
        """Map `low` to 0 and `high` to 1, with clipping."""
        values = np.clip(values, self.low, self.high)
        if self.logarithmic:
            return np.log(values / self.low) / math.log(self.high / self.low)
        return (values - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Overlay:
    kind: OverlayKind
    values: Float32Array
    """Spans the whole original image. NaN where the map is undefined."""
    scale: ColorScale
    title: str
    unit: str
    caption: str
    layer_means: Mapping[str, float] = field(default_factory=dict)
    """For speckle and attenuation, the mean in each segmentation class, by name."""

    def get_value(self, x: float, y: float) -> float:
        """`x` and `y` are fractions of the image's width and height."""
        height, width = self.values.shape
        return float(self.values[int(y * height), int(x * width)])


def get_attenuation_scale(intensity_model: IntensityModel) -> ColorScale:
    """Logarithmic, since the RPE attenuates a hundred times more than the nuclear layers."""
    limits = np.array(_MU_PER_PIXEL_RANGE, np.float32)
    low, high = to_per_mm(limits, intensity_model.axial_um) if intensity_model.axial_um else limits
    return ColorScale(float(low), float(high), logarithmic=True)


def list_overlay_kinds(card: ClassifierCard) -> list[OverlayKind]:
    """The overlays that a model supports. Only PhysioSpeck-Net has auxiliary maps."""
    absent = set(_NETWORK_OUTPUT_NAMES)
    if isinstance(card.architecture, PhysioSpeckSettings):
        absent = set() if "speckle" in card.architecture.branches else {OverlayKind.NETWORK_SPECKLE}
    return [kind for kind in OverlayKind if kind not in absent]


def format_network_layer(layer: str) -> str:
    name = layer.removeprefix("branches.").replace("_", " ")
    return f"{name} branch" if layer.startswith("branches.") else f"{name} layer"


def make_overlay(
    result: BScanResult, physics: PhysicsMaps, settings: OverlaySettings
) -> Overlay | None:
    """`result` needs its details, as `analyze_bscan` returns them."""
    if settings.kind == OverlayKind.NONE:
        return None
    if settings.kind == OverlayKind.HEATMAP:
        return make_heatmap_overlay(result, settings)
    if settings.kind in _NETWORK_OUTPUT_NAMES:
        return _make_network_overlay(result, settings.kind)
    return _make_physics_overlay(physics, settings.kind)


def make_heatmap_overlay(
    result: BScanResult, settings: OverlaySettings | None = None
) -> Overlay | None:
    """None without a prediction, and for a confident healthy one unless `settings.label` is set."""
    settings = settings or OverlaySettings()
    if not (result.prediction and result.bundle and result.transform):
        return None
    card = result.bundle.card
    label = settings.label or _select_heatmap_label(result.prediction, card.labels)
    if label is None:
        return None
    label_index = card.labels.names.index(label)
    layer = settings.layer or card.architecture.list_layers()[-1]
    heatmap = result.outputs["heatmaps"][label_index]
    if settings.is_slow:
        from octviewer.classification.library_cams import compute_library_heatmap

        assert result.model_input is not None
        heatmap = compute_library_heatmap(
            result.bundle, result.model_input, settings.method, layer, label_index
        )
    values = render_heatmap(heatmap, result.transform, _get_overlay_shape(result.transform))
    source = str(settings.method)
    if settings.layer:
        source += f" on the {format_network_layer(layer)}"
    caption = f"{source}: where the evidence for {label} is strongest in this B-scan."
    if not values.any():
        caption = f"{source} finds no evidence for {label} in this B-scan."
    title = f"Evidence for {label}"
    return Overlay(OverlayKind.HEATMAP, values, ColorScale(), title, "relative", caption)


def _select_heatmap_label(prediction: Prediction, labels: Labels) -> str | None:
    """The healthy label's heatmap covers the whole retina, so at low confidence use the second."""
    if prediction.label != labels.healthy:
        return prediction.label
    return labels.names[np.argsort(prediction.probabilities)[-2]] if prediction.unsure else None


def _make_physics_overlay(physics: PhysicsMaps, kind: OverlayKind) -> Overlay:
    model = physics.intensity_model
    caption = f"Measured on linear intensity. {model.format_description()}."
    values = physics.speckle if kind == OverlayKind.SPECKLE else physics.attenuation
    means = physics.compute_layer_means(values)
    if not means:
        caption = "Not measured: no layers were segmented in this B-scan."
    if kind == OverlayKind.SPECKLE:
        scale = _fit_speckle_scale(values)
        return Overlay(kind, values, scale, "Speckle contrast", "σ/mean", caption, means)
    scale = get_attenuation_scale(model)
    unit = model.attenuation_unit
    return Overlay(kind, values, scale, "Apparent attenuation", unit, caption, means)


def _fit_speckle_scale(values: Float32Array) -> ColorScale:
    """Frame averaging changes the contrast severalfold, so no fixed range suits every scanner.

    The limits are rounded to tenths, so that they rarely change within a volume.
    """
    samples = values[::2, ::4]
    samples = samples[np.isfinite(samples)]
    if not samples.size:
        return ColorScale()
    low, high = np.quantile(samples, [0.005, 0.995]) * 10
    return ColorScale(math.floor(low) / 10, max(math.ceil(high), math.floor(low) + 2) / 10)


def _make_network_overlay(result: BScanResult, kind: OverlayKind) -> Overlay | None:
    output = result.outputs.get(_NETWORK_OUTPUT_NAMES[kind])
    if output is None or result.transform is None:
        return None
    output = output.reshape(len(output), -1)  # the attenuation profile has one value per row
    high = float(np.quantile(output, 0.99)) if kind == OverlayKind.NETWORK_SPECKLE else 1
    values = result.transform.to_image_coordinates(output, _get_overlay_shape(result.transform))
    caption = "The network’s own output: a learned feature, not a measurement."
    return Overlay(kind, values, ColorScale(0, max(high, 1e-6)), kind, "no unit", caption)


def _get_overlay_shape(transform: InputTransform) -> tuple[int, int]:
    height, width = transform.image_shape
    return min(height, _MAX_OVERLAY_SIDE), min(width, _MAX_OVERLAY_SIDE)
