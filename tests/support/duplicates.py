"""Near-duplicates of an image, of the kinds found in public data sets."""

import io

import numpy as np
from PIL import Image, ImageOps

CHANGES = ("recompressed", "resized", "mirrored", "rotated", "shifted")
FURTHER = ("zoomed", "regraded", "expanded", "upside-down")


def encode_duplicate(image, transforms, rng):
    """Return JPEG bytes. Areas that a transform exposes are filled with white or black."""
    fill = int(rng.choice([0, 255]))

    def sample_signed(low, high):
        return rng.uniform(low, high) * rng.choice([-1, 1])

    if "regraded" in transforms:
        gamma, gain = rng.uniform(0.7, 1.4), rng.uniform(0.8, 1.2)
        image = image.point(
            [min(round(255 * gain * (level / 255) ** gamma), 255) for level in range(256)]
        )
    if "mirrored" in transforms:
        image = ImageOps.mirror(image)
    if "upside-down" in transforms:
        image = ImageOps.flip(image)
    if "rotated" in transforms or "expanded" in transforms:
        expand = "expanded" in transforms
        image = image.rotate(sample_signed(1, 10), Image.BILINEAR, expand, fillcolor=fill)
    if "shifted" in transforms:
        offset = [round(sample_signed(0.01, 0.1) * side) for side in image.size]
        image = image.rotate(0, translate=offset, fillcolor=fill)
    if "zoomed" in transforms:
        borders = np.rint(rng.uniform(0.01, 0.08, 4) * (image.size * 2)).astype(int)
        image = ImageOps.crop(image, tuple(borders.tolist()))
    if "resized" in transforms:
        scaled = tuple(
            round(side * scale) for scale in [rng.uniform(0.5, 1.5)] for side in image.size
        )
        size = [scaled, (224, 224), (384, 256), (512, 512)][rng.integers(4)]
        image = image.resize(size, Image.BILINEAR)
    quality = int(rng.integers(30, 76)) if "recompressed" in transforms else 92
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return buffer.getvalue()


def choose_transforms(index, rng):
    """Alternate between each single transform and random combinations of two to five."""
    singles = CHANGES + FURTHER
    if index % 2:
        return (singles[index // 2 % len(singles)],)
    return tuple(sorted(rng.choice(CHANGES, rng.integers(2, 6), replace=False).tolist()))
