"""The HTML report: one self-contained file without scripts."""

import base64
from collections.abc import Callable, Mapping
from typing import Any

import cv2
import msgspec

from octviewer.core.arrays import UInt8Array
from trainer.evaluation import formatting, heatmaps, plots, robustness
from trainer.evaluation.gallery import GalleryImage
from trainer.evaluation.metrics import Metrics
from trainer.evaluation.plan import EXPERIMENT_TITLES
from trainer.evaluation.templates import render_template
from trainer.evaluation.uncertainty import DROPOUT_PASS_COUNT


def render_report(
    metrics: Metrics, galleries: Mapping[str, list[GalleryImage]], *, has_identifiers: bool
) -> str:
    """`galleries` has an image for each entry of each model's gallery, by the model's name."""
    return render_template(
        "evaluation.html",
        **msgspec.structs.asdict(metrics),
        formatting=formatting,
        galleries=galleries,
        has_identifiers=has_identifiers,
        experiment_titles=EXPERIMENT_TITLES,
        dropout_pass_count=DROPOUT_PASS_COUNT,
        robustness_metrics=robustness.METRIC_NAMES,
        heatmaps=heatmaps,
        plots=plots,
        embed_plot=_embed_plot,
        embed_image=_embed_image,
    )


def _embed_plot(draw: Callable[..., None], content: Any, height: float = 3.6) -> str:
    return _make_data_uri("image/svg+xml", plots.render_svg(draw, content, height))


def _embed_image(image: UInt8Array) -> str:
    return _make_data_uri("image/jpeg", cv2.imencode(".jpg", image)[1].tobytes())


def _make_data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
