"""Batched augmentation that imitates other scanners, operators and exports.

Every function runs on the device of its tensors, draws from torch's global generator and never
synchronizes with the host. Images are laid out as in `filters`.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from octviewer.preprocessing.retina import BACKGROUND_LEVEL
from trainer.data.filters import (
    apply_clahe,
    apply_tone_curve,
    blur_axis,
    blur_images,
    compute_quantiles,
    get_pixel_centers,
    sample_images,
)
from trainer.recipe import Augmentation

_HISTOGRAM_KNOTS = [index / 16 for index in range(17)]
_SIGMA_3X3 = 0.85


def degrade_images(images: Tensor, settings: Augmentation) -> Tensor:
    """Apply the augmentations that change a B-scan's quality target."""
    images = _apply_randomly(apply_clahe, settings.clahe, images)
    images = _apply_randomly(_blur_or_sharpen, settings.degrade, images)
    return _apply_randomly(_add_noise, settings.degrade, images).clamp(0, 255)


def sample_views(
    images: Tensor,
    masks: Tensor,
    rois: Tensor,
    healthy: Tensor,
    shape: tuple[int, int],
    settings: Augmentation,
) -> tuple[Tensor, Tensor]:
    """Flatten `images` to `shape` with random geometry, intensity and texture.

    `rois` is batch × 4: the coefficients of `RetinaRoi.top`, then its height. `masks` cover the
    unaugmented ROI, and are returned with the geometry of the views.
    """
    height, width = shape
    rois = rois[:, :, None, None, None]
    depth = get_pixel_centers(height, images.device)[:, None]
    regular_x = get_pixel_centers(width, images.device)
    x, span = _sample_columns(regular_x, healthy[:, None, None, None], images, settings)
    y = _get_roi_rows(_jitter_rois(rois, settings.geometry), x, depth)
    if settings.distortion:
        y = y + 0.025 * settings.distortion * rois[:, 3] * _sample_field(images, (1, 6), (1, width))
    source = images
    if settings.field:  # anti-aliasing for wide fields of view
        scale = span * images.shape[3] / width
        source = blur_axis(images, torch.where(scale > 1.3, 0.35 * scale, 0.01), 3, radius=2)
    views = _jitter_intensity(sample_images(source, x, y, BACKGROUND_LEVEL), settings.brightness)
    views = _apply_randomly(_distort_intensity, settings.distortion / 2, views)
    masks = sample_images(masks, x, (y - _get_roi_rows(rois, x, 0)) / rois[:, 3])

    if settings.rotation_degrees or settings.shift or settings.zoom:
        views, masks = _warp_affine(torch.cat([views, masks], 1), settings).split(1, 1)
    if settings.contrast:
        views = _apply_randomly(partial(_jitter_contrast, limit=settings.contrast), 0.5, views)
    views = _apply_randomly(partial(blur_images, sigma=_SIGMA_3X3, radius=1), settings.blur, views)
    if settings.restyle:
        regular_y = _get_roi_rows(rois, regular_x, depth)
        references = sample_images(images, regular_x, regular_y, BACKGROUND_LEVEL).roll(1, 0)
        views = _apply_randomly(transfer_style, settings.restyle, views, references)
    return views.clamp(0, 255), masks


def transfer_style(images: Tensor, references: Tensor) -> Tensor:
    """Move the high-frequency spectrum and histogram, which identify a scanner, to a reference."""
    height, width = images.shape[2:]
    spectrum = torch.fft.rfft2(images)
    log_ratio = torch.fft.rfft2(references).abs().log1p() - spectrum.abs().log1p()
    for kernel, padding in (((15, 1), (7, 0)), ((1, 15), (0, 7))):
        log_ratio = functional.avg_pool2d(log_ratio, kernel, 1, padding, count_include_pad=False)
    frequency = torch.hypot(
        torch.fft.fftfreq(height, device=images.device)[:, None],
        torch.fft.rfftfreq(width, device=images.device),
    )
    high_pass = (frequency / 0.08 - 0.5).clamp(0, 1)  # the anatomy lies below this band
    gain = (log_ratio.clamp(-1.2, 1.2) * high_pass * _sample_uniform(images, 0.5, 1)).exp()
    filtered = torch.fft.irfft2(spectrum * gain, (height, width))
    levels = compute_quantiles(filtered, _HISTOGRAM_KNOTS, step=2)
    reference_levels = compute_quantiles(references, _HISTOGRAM_KNOTS, step=2)
    weight = _sample_uniform(images, 0.3, 0.9).flatten(1)
    return apply_tone_curve(filtered, levels, levels.lerp(reference_levels, weight))


def _apply_randomly(
    transform: Callable[..., Tensor], probability: float, images: Tensor, *arguments: Tensor
) -> Tensor:
    """Transform a random subset. Its size is drawn on the host, to avoid a synchronization."""
    count = int(probability * len(images) + torch.rand(()).item())
    if not count:
        return images
    indices = torch.rand(len(images), device=images.device).argsort()[:count]
    transformed = transform(*(tensor[indices] for tensor in (images, *arguments)))
    return images.index_copy(0, indices, transformed)


def _sample_uniform(batch: Tensor, low: float = 0, high: float = 1) -> Tensor:
    """One value for each item of `batch`, as batch × 1 × 1 × 1."""
    return torch.empty(len(batch), 1, 1, 1, device=batch.device).uniform_(low, high)


def _sample_field(batch: Tensor, knots: tuple[int, int], shape: tuple[int, ...]) -> Tensor:
    """A smooth random field of `shape` for each item, through standard normal `knots`."""
    values = torch.randn(len(batch), 1, *knots, device=batch.device)
    return functional.interpolate(values, shape, mode="bicubic", align_corners=True)


def _blur_or_sharpen(images: Tensor) -> Tensor:
    strength = 1.9 * _sample_uniform(images) ** 2
    blurred = images
    for axis in (2, 3):
        blurred = blur_axis(blurred, 0.3 + strength * _sample_uniform(images, 0.6, 1), axis)
    return torch.where(_sample_uniform(images) < 0.8, blurred, 1.7 * images - 0.7 * blurred)


def _add_noise(images: Tensor) -> Tensor:
    """Additive and multiplicative noise, with a correlation length of 1 to 1.6 pixels."""
    x = get_pixel_centers(images.shape[3], images.device) / _sample_uniform(images, 1, 1.6)
    y = get_pixel_centers(images.shape[2], images.device)[:, None] / _sample_uniform(images, 1, 1.6)
    noise = sample_images(torch.randn_like(images), x, y)
    sigma = _sample_uniform(images, 0, 25) + _sample_uniform(images, 0, 0.22) * images
    return images + sigma * noise


def _sample_columns(
    regular_x: Tensor, healthy: Tensor, batch: Tensor, settings: Augmentation
) -> tuple[Tensor, Tensor]:
    """Return each output column's source position and the field of view, in B-scan widths."""
    uniform = partial(_sample_uniform, batch)
    is_rescaled = uniform() < settings.field
    rescaled_span = uniform(math.log(0.6), math.log(1.7)).exp()
    span = torch.where(is_rescaled, rescaled_span, 1 + settings.geometry * uniform(-0.3, 0.12))
    x = regular_x * span + (1 - span) * torch.where(is_rescaled, uniform(0.3, 0.7), uniform())
    # Reflecting at `end` excludes the fovea at the same scale. Diseased B-scans are reflected too,
    # beyond their center, so that the reflection does not predict the label.
    is_reflected = uniform() < settings.off_fovea
    end = torch.where(healthy, uniform(0.3, 0.42), uniform(0.7, 0.9)).where(is_reflected, 1)
    x = x + is_reflected * torch.where(healthy, 2 * end, 0.25) * uniform()
    x = end - (x % (2 * end) - end).abs()
    x = torch.where(uniform() < 0.5, 1 - x, x)
    return torch.where(uniform() < 0.5, x.flip(3), x), span


def _get_roi_rows(rois: Tensor, x: Tensor, depth: Tensor | float) -> Tensor:
    offset, slope, curvature, height = rois.unbind(1)
    return offset + slope * (x - 0.5) + curvature * (x - 0.5) ** 2 + depth * height


def _jitter_rois(rois: Tensor, strength: float) -> Tensor:
    offset, slope, curvature, height = rois.unbind(1)
    new_height = height * (strength * _sample_uniform(rois, -0.15, 0.35)).exp()
    shift, tilt, bend = (
        strength * sigma * new_height * torch.randn_like(height) for sigma in (0.04, 0.12, 0.35)
    )
    new_offset = offset + (height - new_height) / 2 + shift - bend / 12
    return torch.stack([new_offset, slope + tilt, curvature + bend, new_height], 1)


def _jitter_intensity(images: Tensor, strength: float) -> Tensor:
    shading = (0.1 * strength * _sample_field(images, (2, 3), images.shape[2:])).exp()
    gamma = (strength * _sample_uniform(images, -0.4, 0.4)).exp()
    gain = 1 + strength * _sample_uniform(images, -0.2, 0.15)
    offset = strength * _sample_uniform(images, -0.06, 0.05)
    return 255 * ((images / 255).clamp(0, 1) ** gamma * shading * gain + offset).clamp(0, 1)


def _distort_intensity(images: Tensor) -> Tensor:
    """A random monotonic display transform, and a gain that varies with depth."""
    increments = (0.5 * torch.randn(len(images), 6, device=images.device)).exp()
    levels = 255 * functional.pad(functional.normalize(increments, p=1).cumsum(1), (1, 0))
    knots = torch.linspace(0, 255, 7, device=images.device).repeat(len(images), 1)
    gain = (0.18 * _sample_field(images, (6, 1), (images.shape[2], 1))).exp()
    return apply_tone_curve(images * gain, knots, levels)


def _warp_affine(images: Tensor, settings: Augmentation) -> Tensor:
    """The rotation, zoom and shift in Table 3 of the PSF-Net paper."""
    height, width = images.shape[2:]
    uniform = partial(_sample_uniform, images, -1, 1)
    angle = math.radians(settings.rotation_degrees) * uniform()
    zoom = 1 + settings.zoom * uniform()
    x = get_pixel_centers(width, images.device) - 0.5 - settings.shift * uniform()
    y = get_pixel_centers(height, images.device)[:, None] - 0.5 - settings.shift * uniform()
    source_x = (x * angle.cos() - y * angle.sin() * height / width) / zoom
    source_y = (y * angle.cos() + x * angle.sin() * width / height) / zoom
    return sample_images(images, source_x + 0.5, source_y + 0.5)


def _jitter_contrast(images: Tensor, limit: float) -> Tensor:
    gain = 1 + _sample_uniform(images, -limit, limit)
    return (gain * images + 255 * _sample_uniform(images, -limit, limit)).clamp(0, 255)
