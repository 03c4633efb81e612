"""The live simulated B-scan, with its ground truth and the classifier's prediction."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from PySide6.QtCore import QLineF, QObject
from PySide6.QtWidgets import QCheckBox

from octviewer.classification.classifier import Classifier
from octviewer.classification.results import BScanResult
from octviewer.core.arrays import Float32Array, UInt8Array
from octviewer.gui.phantom.editor import PhantomEditor
from octviewer.gui.phantom.image_view import ImageOverlay, ImageView
from octviewer.gui.phantom.prediction_panel import PredictionPanel
from octviewer.gui.review.session import ReviewSession
from octviewer.gui.workers import DebouncedRunner, ThrottledRunner
from octviewer.phantom.ground_truth import GroundTruth
from octviewer.phantom.parameters import PhantomParameters
from octviewer.phantom.renderer import Renderer
from octviewer.phantom.section import LesionType
from octviewer.presentation.colormaps import get_overlay_lut, to_color_indices
from octviewer.presentation.overlays import make_heatmap_overlay
from octviewer.scans.pixels import build_bscan

_PREDICTION_DEBOUNCE_MS = 70
_OPACITY = 0.5
_MASK_STYLES = {
    LesionType.INTRARETINAL_FLUID: ("Intraretinal fluid", "#56b4e9"),
    LesionType.SUBRETINAL_FLUID: ("Subretinal fluid", "#00c896"),
    LesionType.SUB_RPE_FLUID: ("Sub-RPE fluid", "#9a8cff"),
    LesionType.DRUSEN: ("Drusen", "#e69f00"),
    LesionType.NEOVASCULAR: ("Neovascularisation", "#ee79b7"),
    LesionType.EXUDATE: ("Exudate", "#f0e442"),
    LesionType.HAEMORRHAGE: ("Haemorrhage", "#ff5a3c"),
    LesionType.ATROPHY: ("Atrophy", "#56e9e0"),
    LesionType.HOLE: ("Macular hole", "#e69f00"),
    LesionType.MEMBRANE: ("Epiretinal membrane", "#00c896"),
}


@dataclass(frozen=True, eq=False)
class RenderedPreview:
    phantom: PhantomParameters
    image: UInt8Array
    boundaries: Sequence[Float32Array]
    masks: ImageOverlay | None


class Preview(QObject):
    def __init__(self, editor: PhantomEditor, session: ReviewSession, parent: QObject) -> None:
        super().__init__(parent)
        self._editor = editor
        self._session = session
        self._renderer = Renderer()
        self.rendered: RenderedPreview | None = None
        self.result: BScanResult | None = None
        """The classifier's result for the displayed image, or None while it is pending."""
        self.heatmap: ImageOverlay | None = None
        self.view = ImageView("Simulated B-scan", "SIMULATED", zoomable=True)
        self.prediction_panel = PredictionPanel()
        self.heatmap_checkbox = _create_checkbox("Heatmap", "The model’s evidence of disease")
        self.heatmap_checkbox.setChecked(True)
        self.boundaries_checkbox = _create_checkbox("Boundaries", "Ground-truth layer boundaries")
        self.masks_checkbox = _create_checkbox("Lesions", "Ground-truth lesion masks")
        self._render_runner = ThrottledRunner(self)
        self._render_runner.result_ready.connect(self._on_preview_rendered)
        self._prediction_runner = DebouncedRunner(self, _PREDICTION_DEBOUNCE_MS)
        self._prediction_runner.result_ready.connect(self._on_prediction_ready)
        editor.changed.connect(self.request_render)
        self.boundaries_checkbox.toggled.connect(self.request_render)
        self.masks_checkbox.toggled.connect(self.request_render)
        self.heatmap_checkbox.toggled.connect(self._update_overlays)
        session.model_changed.connect(self._request_prediction)

    def request_render(self) -> None:
        if self.view.isVisible():
            task = partial(
                _render_preview,
                self._renderer,
                self._editor.phantom,
                with_boundaries=self.boundaries_checkbox.isChecked(),
                with_masks=self.masks_checkbox.isChecked(),
            )
            self._render_runner.submit(task)

    def mark_column(self, x_fraction: float | None) -> None:
        self.view.marker = None if x_fraction is None else QLineF(x_fraction, 0, x_fraction, 1)
        self.view.update()

    def _on_preview_rendered(self, rendered: RenderedPreview) -> None:
        is_same_image = rendered.image is self.view.image  # the renderer returns its cached array
        scan = rendered.phantom.scan
        self.rendered = rendered
        self.view.image = rendered.image
        self.view.boundaries = rendered.boundaries
        self.view.pixel_spacing_um = scan.lateral_um, scan.axial_um
        self.view.caption = f"SIMULATED  {rendered.phantom.pathology} · {scan.rows}×{scan.columns}"
        if is_same_image and self.result:
            self._update_overlays()
        else:
            self._request_prediction()

    def _request_prediction(self) -> None:
        self._prediction_runner.cancel()
        self._on_prediction_ready((None, None))
        classifier = self._session.classifier
        if classifier and self.rendered and self.view.isVisible():
            self._prediction_runner.submit(
                partial(_classify_image, classifier, self.rendered.image)
            )

    def _on_prediction_ready(self, outcome: tuple[BScanResult | None, ImageOverlay | None]) -> None:
        self.result, self.heatmap = outcome
        self.prediction_panel.show_result(self.result, has_heatmap=self.heatmap is not None)
        self._update_overlays()

    def _update_overlays(self) -> None:
        heatmap = self.heatmap if self.heatmap_checkbox.isChecked() else None
        masks = self.rendered.masks if self.rendered else None
        self.view.overlays = [overlay for overlay in (heatmap, masks) if overlay]
        self.view.update()


def _create_checkbox(text: str, tooltip: str) -> QCheckBox:
    checkbox = QCheckBox(text)
    checkbox.setToolTip(tooltip)
    return checkbox


def _render_preview(
    renderer: Renderer, phantom: PhantomParameters, *, with_boundaries: bool, with_masks: bool
) -> RenderedPreview:
    boundaries = renderer.render_ground_truth(phantom).boundaries if with_boundaries else {}
    masks = _create_mask_overlay(renderer.render_ground_truth(phantom)) if with_masks else None
    return RenderedPreview(phantom, renderer.render_image(phantom), [*boundaries.values()], masks)


def _create_mask_overlay(ground_truth: GroundTruth) -> ImageOverlay:
    packed_rgba = np.zeros(ground_truth.attenuation_per_mm.shape, np.uint32)
    legend = []
    for lesion_type, (label, color) in _MASK_STYLES.items():
        if lesion_type in ground_truth.masks:
            rgba = bytes.fromhex(color[1:]) + bytes([int(255 * _OPACITY)])
            packed_rgba[ground_truth.masks[lesion_type]] = np.frombuffer(rgba, np.uint32)[0]
            legend.append((label, color))
    legend = legend or [("No lesion in this B-scan", "transparent")]
    return ImageOverlay(packed_rgba[..., None].view(np.uint8), legend)


def _classify_image(
    classifier: Classifier, image: UInt8Array
) -> Generator[tuple[BScanResult, ImageOverlay | None]]:
    (result,) = classifier.predict([build_bscan(image)])
    overlay = None
    if result.prediction and (heatmap := make_heatmap_overlay(result)):
        lut = (get_overlay_lut(heatmap.kind) * [1, 1, 1, _OPACITY]).astype(np.uint8)
        legend = [(heatmap.title, f"#{lut[220, :3].tobytes().hex()}")]
        overlay = ImageOverlay(lut[to_color_indices(heatmap.values, heatmap.scale)], legend)
    yield result, overlay
