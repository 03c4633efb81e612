"""Batched image filters. Images are float tensors of batch × 1 × rows × columns, from 0 to 255."""

import torch
from torch import Tensor
from torch.nn import functional

_CLAHE_TILE_COUNT = 8
_CLAHE_CLIP_LIMIT = 2


def blur_axis(images: Tensor, sigma: Tensor, axis: int, radius: int = 6) -> Tensor:
    """Gaussian blur along `axis`, 2 for y or 3 for x, with one `sigma` in pixels per image."""
    offsets = torch.arange(-radius, radius + 1, device=images.device)
    kernels = (-0.5 * (offsets / sigma.reshape(-1, 1)) ** 2).softmax(1)[:, None, None, :]
    padding = (radius, radius, 0, 0) if axis == 3 else (0, 0, radius, radius)
    channels = functional.pad(images, padding, mode="reflect").transpose(0, 1)
    weight = kernels if axis == 3 else kernels.mT
    return functional.conv2d(channels, weight, groups=len(images)).transpose(0, 1)


def blur_images(images: Tensor, sigma: float, radius: int = 6) -> Tensor:
    sigmas = torch.full((len(images),), sigma, device=images.device)
    return blur_axis(blur_axis(images, sigmas, 2, radius), sigmas, 3, radius)


def compute_quantiles(images: Tensor, fractions: list[float], step: int) -> Tensor:
    """Return batch × len(`fractions`) quantiles, from every `step`-th row and column."""
    values = images[..., ::step, ::step].flatten(1).sort().values
    last_index = values.shape[1] - 1
    return torch.stack([values[:, round(fraction * last_index)] for fraction in fractions], 1)


def apply_tone_curve(images: Tensor, input_levels: Tensor, output_levels: Tensor) -> Tensor:
    """`numpy.interp` for each image, with increasing levels of batch × knots."""
    values = images.flatten(1).contiguous()
    upper = torch.searchsorted(input_levels, values).clamp(1, input_levels.shape[1] - 1)
    start = input_levels.gather(1, upper - 1)
    weight = (values - start) / (input_levels.gather(1, upper) - start).clamp(min=1e-3)
    mapped = output_levels.gather(1, upper - 1).lerp(
        output_levels.gather(1, upper), weight.clamp(0, 1)
    )
    return mapped.reshape(images.shape)


def apply_clahe(images: Tensor) -> Tensor:
    """Contrast-limited adaptive histogram equalization (Zuiderveld, 1994)."""
    count, _, height, width = images.shape
    y = get_pixel_centers(height, images.device)[:, None]
    x = get_pixel_centers(width, images.device)
    tiles = (y * _CLAHE_TILE_COUNT).long() * _CLAHE_TILE_COUNT + (x * _CLAHE_TILE_COUNT).long()
    bins = (256 * tiles + images.round().clamp(0, 255).long()).flatten(1)
    counts = images.new_zeros(count, 256 * _CLAHE_TILE_COUNT**2)
    counts.scatter_add_(1, bins, torch.ones_like(images).flatten(1))
    histograms = counts.reshape(count, 1, _CLAHE_TILE_COUNT, _CLAHE_TILE_COUNT, 256)
    clipped = functional.normalize(histograms, p=1, dim=-1).clamp(max=_CLAHE_CLIP_LIMIT / 256)
    lookup_tables = 255 * (clipped + (1 - clipped.sum(-1, keepdim=True)) / 256).cumsum(-1)
    grid = torch.stack(torch.broadcast_tensors((images + 0.5) / 256, x, y), -1)
    return functional.grid_sample(
        lookup_tables, 2 * grid - 1, padding_mode="border", align_corners=False
    )[:, 0]


def get_pixel_centers(count: int, device: torch.device) -> Tensor:
    """The centers of `count` pixels, as fractions of their extent."""
    return (torch.arange(count, device=device) + 0.5) / count


def sample_images(images: Tensor, x: Tensor, y: Tensor, fill_value: float = 0) -> Tensor:
    """Bilinear sampling at `x` and `y`: fractions that broadcast to the shape of the result."""
    grid = 2 * torch.stack(torch.broadcast_tensors(x, y), -1)[:, 0] - 1
    return functional.grid_sample(images - fill_value, grid, align_corners=False) + fill_value
