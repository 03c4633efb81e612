"""Everything that the viewer shows of one B-scan, computed off the UI thread."""

from dataclasses import dataclass, replace
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache

from octviewer.analysis.annotated_measurements import apply_entered_spacing
from octviewer.analysis.physics_maps import PhysicsMaps
from octviewer.analysis.service import AnalysisService, get_bscan_signature, read_bscan_result
from octviewer.classification.aggregation import SecondOpinion
from octviewer.classification.classifier import Classifier
from octviewer.classification.results import BScanId, BScanResult
from octviewer.core.arrays import BoolArray, Float32Array, UInt8Array
from octviewer.core.errors import InputError
from octviewer.physics.intensity_model import IntensityModel
from octviewer.preprocessing.crop import CropRegion, find_crop_region
from octviewer.presentation.colormaps import to_color_indices
from octviewer.presentation.overlays import Overlay, OverlayKind, OverlaySettings, make_overlay
from octviewer.segmentation.result import BScanSegmentation
from octviewer.storage.annotations import Annotations, EnteredGeometry

_MAX_CACHED_SCENES = 10
_MAX_CACHED_PIXELS = 40_000_000


class SceneRequest(NamedTuple):
    bscan_id: BScanId
    settings: OverlaySettings
    geometry: EnteredGeometry = EnteredGeometry()
    segmentation: BScanSegmentation | None = None
    """Replaces the network's in the physics maps, so that they follow an edit."""


@dataclass(frozen=True, eq=False)
class Scene:
    """One object, so that an overlay or a prediction is never shown with another B-scan."""

    result: BScanResult
    settings: OverlaySettings
    geometry: EnteredGeometry = EnteredGeometry()
    second_opinion: SecondOpinion | None = None
    """Only for a volume of one B-scan."""
    segmentation: BScanSegmentation | None = None
    """The requested one, or else that of `result`."""
    image: UInt8Array | None = None
    visible_pixels: BoolArray | None = None
    """Set by de-identification. No outline may be drawn outside it."""
    crop: CropRegion | None = None
    intensity_model: IntensityModel = IntensityModel()
    attenuation: Float32Array | None = None
    caption: str = ""
    overlay: Overlay | None = None
    color_indices: UInt8Array | None = None
    is_overlay_pending: bool = False


def compose_scene(
    result: BScanResult,
    settings: OverlaySettings,
    geometry: EnteredGeometry,
    segmentation: BScanSegmentation | None = None,
    *,
    include_slow: bool = False,
) -> Scene:
    """Without `include_slow`, a slow overlay is omitted and `is_overlay_pending` is set."""
    segmentation = _select_segmentation(result, segmentation)
    scene = Scene(result, settings, geometry, segmentation=segmentation)
    if result.bscan is None or result.volume is None:
        return scene
    image = result.bscan.to_uint8()
    if result.transform is None:
        return replace(scene, image=image, crop=find_crop_region(image))
    volume = apply_entered_spacing(result.volume, Annotations(geometry=geometry))
    intensity_model = settings.get_intensity_model(result.bscan, volume)
    segmentation = segmentation or BScanSegmentation.create_empty(result.bscan.shape)
    physics = PhysicsMaps(result.bscan, result.transform.crop, intensity_model, segmentation)
    scene = replace(
        scene,
        image=image,
        crop=result.transform.crop,
        intensity_model=intensity_model,
        attenuation=physics.pixel_attenuation,
    )
    if settings.is_slow and not include_slow:
        return replace(scene, caption=f"Computing {settings.method}…", is_overlay_pending=True)
    try:
        overlay = make_overlay(result, physics, settings)
    except InputError as error:
        return replace(scene, caption=f"No heatmap: {error}")
    if overlay is None:
        caption = "No lesion predicted. Choose a label above to see its heatmap."
        return replace(scene, caption=caption if settings.kind == OverlayKind.HEATMAP else "")
    color_indices = to_color_indices(overlay.values, overlay.scale)
    return replace(scene, caption=overlay.caption, overlay=overlay, color_indices=color_indices)


class SceneCache:
    """Thread-safe. A scene is reused only if its files, models and settings are unchanged."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._scenes = LRUCache[object, Scene](_MAX_CACHED_PIXELS, _get_cache_cost)

    def get_scene(
        self,
        request: SceneRequest,
        service: AnalysisService | None,
        second: Classifier | None = None,
        *,
        include_slow: bool = False,
        priority: bool = True,
    ) -> Scene:
        """Without `service`, the scene has only the image."""
        bscan_id, settings, geometry, segmentation = request
        signature = get_bscan_signature(bscan_id)
        key = signature, service, second
        with self._lock:
            scene = self._scenes.get(key)
        if scene is None:
            if service:
                result = service.analyze_bscan(bscan_id, priority=priority)
            else:
                result = read_bscan_result(bscan_id)
            second_opinion = _predict_second_opinion(result, second)
        elif (
            (scene.settings, scene.geometry) == (settings, geometry)
            and scene.segmentation is _select_segmentation(scene.result, segmentation)
            and not (include_slow and scene.is_overlay_pending)
        ):
            return scene
        else:
            result = scene.result
            second_opinion = scene.second_opinion
        scene = compose_scene(result, settings, geometry, segmentation, include_slow=include_slow)
        scene = replace(scene, second_opinion=second_opinion)
        if signature and result.bscan:
            with self._lock:
                self._scenes[key] = scene
        return scene


def _select_segmentation(
    result: BScanResult, requested: BScanSegmentation | None
) -> BScanSegmentation | None:
    """`requested` has another shape if the file was replaced after it was computed."""
    if requested and result.bscan and requested.lesions.shape == result.bscan.shape:
        return requested
    return result.segmentation


def _predict_second_opinion(result: BScanResult, second: Classifier | None) -> SecondOpinion | None:
    if second and result.prediction and result.bscan and result.volume_info.bscan_count == 1:
        return SecondOpinion.from_results(second.predict([result.bscan], ()), second.card.labels)
    return None


def _get_cache_cost(scene: Scene) -> int:
    """The pixel count, clipped so that the cache holds between 1 and `_MAX_CACHED_SCENES`."""
    pixel_count = 0 if scene.image is None else scene.image.size
    return min(max(pixel_count, _MAX_CACHED_PIXELS // _MAX_CACHED_SCENES), _MAX_CACHED_PIXELS)
