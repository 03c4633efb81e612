"""Seeded random streams and noise fields.

Each stream is keyed by `seed` and `name`, so adding one changes no other. Changing a `name`
changes every simulated image that uses it.
"""

import zlib
from functools import lru_cache

import numpy as np

from octviewer.core.arrays import Float32Array


def create_rng(seed: int, name: str) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


@lru_cache(128)
def sample_uniform(seed: int, name: str, *shape: int) -> np.ndarray:
    return create_rng(seed, name).random(shape)


@lru_cache(64)
def sample_lattice(seed: int, name: str, *shape: int) -> Float32Array:
    return create_rng(seed, name).standard_normal(shape, np.float32)


def interpolate_lattice_plane(knots: Float32Array, y: float) -> Float32Array:
    """Interpolate the periodic lattice `knots` at plane `y`, preserving unit variance."""
    plane_index, fraction = divmod(y, 1)
    angle = np.pi / 2 * fraction * fraction * (3 - 2 * fraction)
    first, second = (knots[(int(plane_index) + step) % len(knots)] for step in (0, 1))
    return first * np.float32(np.cos(angle)) + second * np.float32(np.sin(angle))


def sample_value_noise(seed: int, name: str, x: np.ndarray, y: float) -> np.ndarray:
    """Sample smooth value noise, with a standard deviation near 1 and a feature size of 1."""
    knots = interpolate_lattice_plane(sample_lattice(seed, name, 32, 128), y)
    left = np.floor(x)
    fraction = x - left
    index = left.astype(np.intp)
    first, second = knots[index & 127], knots[(index + 1) & 127]
    return first + (second - first) * fraction * fraction * (3 - 2 * fraction)
