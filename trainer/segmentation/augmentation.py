"""Batched augmentation on the training device. Images are batch × 1 × rows × columns, 0 to 255."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from octviewer.preprocessing.retina import BACKGROUND_LEVEL


def _sample_uniform(images: Tensor, low: float, high: float, probability: float = 1) -> Tensor:
    """Return a value for each image, which is 0 with `1 - probability`."""
    value, gate = torch.rand(2, len(images), 1, 1, 1, device=images.device)
    return (low + (high - low) * value) * (gate < probability)


def _sample_field(images: Tensor, rows: int, columns: int) -> Tensor:
    """Return smooth Gaussian noise with a lattice of `rows` × `columns`."""
    lattice = torch.randn(len(images), 1, rows, columns, device=images.device)
    return functional.interpolate(lattice, images.shape[2:], mode="bilinear")


def _get_coordinates(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the pixel centers' y and x, from -1 to 1."""
    y, x = ((torch.arange(n, device=images.device) + 0.5) * (2 / n) - 1 for n in images.shape[2:])
    return y[:, None], x


def warp_batch(images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Scale, flip and shift, and move each A-scan along a smooth random curve."""
    y, x = _get_coordinates(images)
    x_scale = _sample_uniform(images, math.log(0.6), math.log(1.25), 0.8).exp()
    x_shift = _sample_uniform(images, -1, 1) * (1 - x_scale).abs()
    source_x = x * x_scale * _sample_uniform(images, -1, 1).sign() + x_shift
    source_x = torch.where(source_x.abs() > 1, 2 * source_x.sign() - source_x, source_x)
    wave = torch.sin(x * _sample_uniform(images, 2, 6) + _sample_uniform(images, 0, 2 * math.pi))
    source_y = (
        y * _sample_uniform(images, math.log(0.8), math.log(1.25), 0.8).exp()
        + _sample_uniform(images, -0.1, 0.1)
        + _sample_uniform(images, -0.12, 0.12, 0.6) * x
        + _sample_uniform(images, -0.2, 0.2, 0.6) * (x * x - 0.33)
        + _sample_uniform(images, 0, 0.05, 0.4) * wave
    )
    grid = torch.stack(torch.broadcast_tensors(source_x, source_y), dim=-1)[:, 0]
    warped = functional.grid_sample(images, grid, "bilinear", "reflection", align_corners=False)
    targets = functional.grid_sample(
        targets.float(), grid, "nearest", "border", align_corners=False
    )
    return warped, targets.short()


def degrade_batch(images: Tensor) -> Tensor:
    """Imitate other display curves, shadows, signal roll-off, defocus and speckle."""
    y, _ = _get_coordinates(images)
    rows, columns = images.shape[2:]
    signal = (images - BACKGROUND_LEVEL) / 215
    blurred = functional.avg_pool2d(signal, (5, 3), 1, (2, 1), count_include_pad=False)
    signal = signal.lerp(blurred, _sample_uniform(images, 0, 1, 0.35))
    gamma = _sample_uniform(images, math.log(0.6), math.log(1.6), 0.8).exp()
    signal = torch.where(signal > 0, signal.clamp(min=0) ** gamma, signal)

    shadows = (_sample_field(images, 1, columns // 7) - 1.2).clamp(0, 1)
    shadows = shadows * torch.sigmoid(20 * (y - _sample_uniform(images, -1, 0)))
    log_gain = (
        _sample_uniform(images, -0.25, 0.15)
        + _sample_uniform(images, 0, 0.2, 0.6) * _sample_field(images, 3, 5)
        + _sample_uniform(images, 0, 0.3, 0.3) * _sample_field(images, 1, 8)
        + _sample_uniform(images, -0.6, 0.3, 0.5) * y
        - _sample_uniform(images, 0.3, 1.5, 0.3) * shadows
    )
    signal = signal * log_gain.exp()

    fine, coarse = torch.randn_like(signal), _sample_field(images, rows * 2 // 5, columns * 4 // 5)
    speckle = fine.lerp(1.5 * coarse, _sample_uniform(images, 0, 1))
    noise_level = _sample_uniform(images, 0.02, 0.16, 0.6)
    signal_dependence = _sample_uniform(images, 0, 2) * signal.clamp(min=0)
    signal = signal + speckle * noise_level * (0.5 + signal_dependence)
    signal = signal + _sample_uniform(images, -0.08, 0.12, 0.5)
    return (BACKGROUND_LEVEL + 215 * signal).clamp(0, 255)
