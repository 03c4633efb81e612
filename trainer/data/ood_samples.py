"""Synthetic out-of-distribution images, which the domain head learns to reject."""

import string

import cv2
import numpy as np
from numpy.random import Generator

from octviewer.core.arrays import Float32Array, UInt8Array
from octviewer.preprocessing.retina import WORKING_SIZE, resample


def generate_ood_image(real: UInt8Array, rng: Generator) -> UInt8Array:
    """Return an image of `WORKING_SIZE`: a synthetic one, or the B-scan `real` rotated by 90°."""
    generate = [
        _generate_dead_leaves,
        _generate_dead_leaves,
        _generate_dead_leaves,
        _generate_fundus,
        _generate_document,
        _generate_noise,
        _generate_stripes,
        None,
    ][rng.integers(8)]
    image: np.ndarray = (
        generate(rng) if generate else np.rot90(real, rng.choice([1, 3])) / np.float32(255)
    )
    image = cv2.GaussianBlur(resample(image, WORKING_SIZE), (0, 0), rng.uniform(0.2, 1.3))
    image = np.clip(image, 0, 1) ** np.exp(rng.uniform(-0.3, 0.9))
    return np.rint(image * 255).astype(np.uint8)


def _generate_fractal_noise(rng: Generator, slope: float = 1) -> Float32Array:
    """Noise of unit variance whose amplitude falls as 1/f^slope."""
    noise = np.zeros(WORKING_SIZE[::-1], np.float32)
    for grid_size in (3, 6, 12, 24, 48, 96, 192):
        octave = rng.standard_normal((grid_size, grid_size), np.float32) * grid_size ** (
            0.6 - slope
        )
        noise += cv2.resize(octave, WORKING_SIZE, interpolation=cv2.INTER_CUBIC)
    return (noise - noise.mean()) / noise.std()


def _generate_dead_leaves(rng: Generator) -> Float32Array:
    """Overlapping shapes of all sizes have the statistics of photographs (Lee et al., 2001)."""
    image = np.full(WORKING_SIZE[::-1], rng.random(), np.float32)
    spread = np.array(WORKING_SIZE) * rng.uniform(0.15, 0.6, 2)
    for size in np.sort(160 * rng.random(rng.integers(5, 200)) ** 4 + 2)[::-1]:
        center = np.array(WORKING_SIZE) / 2 + spread * rng.normal(0, 0.7, 2)
        axes = size * rng.uniform(0.2, 2, 2)
        box = (tuple(center), tuple(axes), float(rng.choice([0, rng.uniform(0, 180)])))
        if rng.random() < 0.5:
            cv2.ellipse(image, box, rng.random(), -1)
        else:
            cv2.fillConvexPoly(image, cv2.boxPoints(box).astype(np.int32), rng.random())
    return image * (1 + rng.uniform(0, 0.3) * _generate_fractal_noise(rng, rng.uniform(0.5, 1.5)))


def _generate_fundus(rng: Generator) -> Float32Array:
    width, height = WORKING_SIZE
    image = rng.uniform(0.3, 0.7) + rng.uniform(0.03, 0.12) * _generate_fractal_noise(rng)
    disc = rng.uniform([0, 0.3 * height], [width, 0.7 * height])
    cv2.circle(image, tuple(disc.astype(int)), int(rng.integers(12, 35)), rng.random(), -1)
    for _ in range(rng.integers(6, 20)):
        heading = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.25, 30))
        path = disc + np.cumsum(12 * np.stack([np.cos(heading), np.sin(heading)], 1), axis=0)
        intensity, thickness = rng.uniform(0.1, 0.4), int(rng.integers(1, 5))
        cv2.polylines(image, [path.astype(np.int32)], False, intensity, thickness)
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    radius = np.hypot(x * rng.uniform(1, 1.4), y) / rng.uniform(0.95, 1.8)
    return np.asarray(image * (radius < 1) * (1 - rng.uniform(0, 0.8) * radius**2), np.float32)


def _generate_document(rng: Generator) -> Float32Array:
    page = np.zeros((512, 768), np.uint8)
    spacing = int(rng.integers(12, 70))
    letters = list(string.ascii_letters + string.digits + " " * 12)
    for baseline in range(rng.integers(20, 200), rng.integers(300, 512), spacing):
        line = "".join(rng.choice(letters, rng.integers(5, 90)))
        cv2.putText(page, line, (int(rng.integers(80)), baseline), 0, spacing / 45, 255)
    if rng.random() < 0.4:
        plot = np.stack([np.linspace(40, 730, 60), 256 + np.cumsum(rng.normal(0, 15, 60))], 1)
        cv2.polylines(page, [plot.astype(np.int32)], False, 255, 3)
    return np.asarray(page / 255 + rng.uniform(0, 0.2), np.float32)


def _generate_noise(rng: Generator) -> Float32Array:
    if rng.random() < 0.5:
        return rng.uniform(0.1, 0.6) + 0.2 * _generate_fractal_noise(rng, rng.uniform(0, 2))
    return rng.random(tuple(rng.integers(30, 500, 2)), np.float32)


def _generate_stripes(rng: Generator) -> Float32Array:
    """Gradients, horizons and bars: bright bands that lack retinal layers and speckle."""
    profile = rng.random((rng.integers(2, 24), 1), np.float32) ** 2
    method = int(rng.choice([cv2.INTER_NEAREST, cv2.INTER_LINEAR]))
    bars = profile if rng.random() < 0.7 else profile.T
    image = cv2.resize(bars, WORKING_SIZE, interpolation=method).astype(np.float32)
    return image + rng.uniform(0, 0.6) * (_generate_dead_leaves(rng) - image)
