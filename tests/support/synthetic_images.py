"""Synthetic B-scans for tests and screenshots. The repository holds no real scans."""

import cv2
import numpy as np

# From the top: thickness in rows outside the fovea, fraction left at the fovea, and gray level.
_LAYERS = [
    (7, 0.1, 0.72),
    (13, 0.05, 0.4),
    (11, 0.05, 0.52),
    (10, 0.05, 0.31),
    (8, 0.1, 0.49),
    (17, 1.5, 0.25),
    (2, 1, 0.5),
    (4, 1.3, 0.32),
    (4, 1, 0.85),
    (3, 1.5, 0.5),
    (8, 1, 0.92),
]
WIDTH, HEIGHT = 768, 496
RPE_ROW = 270
"""The outer edge of the RPE in the middle column."""


def draw_bscan(seed=0, drusen=(), cysts=(), hole=False):
    """`drusen` and `cysts` are the column of each lesion."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32)
    x_offset = x[0] / WIDTH - 0.5

    def make_gaussian(column, width):
        return np.exp(-(((x[0] - column) / width) ** 2))

    def make_noise(size):
        noise = cv2.GaussianBlur(rng.standard_normal(x.shape, np.float32), (0, 0), size)
        return noise / noise.std()

    bm = RPE_ROW + rng.uniform(-50, 50) * x_offset - rng.uniform(30, 130) * x_offset**2
    fovea, depth_below_bm = make_gaussian(WIDTH / 2, 48), y - bm
    choroid = (0.5 + 0.07 * make_noise(3.5)) * np.exp(-np.clip(depth_below_bm, 0, None) / 75)
    image = np.where(depth_below_bm > 0, np.maximum(choroid, 0.05), 0.07)
    elevation = sum(
        (rng.uniform(14, 22) * make_gaussian(column, 14) for column in drusen), 0 * fovea
    )
    swelling = sum((24 * make_gaussian(column, 42) for column in cysts), 0 * fovea)
    bottom = bm - elevation
    image[(y > bottom) & (depth_below_bm <= 0)] = 0.48
    for index, (rows, fovea_fraction, level) in reversed(list(enumerate(_LAYERS))):
        thickness = rows * (1 + (fovea_fraction - 1) * fovea) * (1.08 - 1.1 * x_offset**2)
        if index == 0:
            thickness *= 1 + 2.2 * x_offset + 3 * x_offset**2
        if index == 5:
            thickness = np.maximum(thickness - 0.8 * elevation, 3) + swelling
        image[(y <= bottom) & (y > bottom - thickness)] = level
        bottom = bottom - thickness
    for column in cysts:
        center_row = bm[column] - 38 - swelling[column] / 2
        image[
            ((x - column) / 13) ** 2 + ((y - center_row) / (6 + swelling[column] / 2.6)) ** 2 < 1
        ] = 0.1
    if hole:
        image[
            (np.abs(x - WIDTH / 2) < 12 + 0.006 * (depth_below_bm + 55) ** 2)
            & (depth_below_bm < -8)
        ] = 0.07
    for column in rng.choice([*range(40, 270), *range(500, 730)], 4):
        image *= 1 - 0.35 * make_gaussian(column, 3) * (y > bottom + 14)
    image = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 1.1)
    image += (0.03 + 0.04 * image) * make_noise(0.6) + 0.04 * image * make_noise(2)
    return np.rint(255 * np.clip(image, 0, 1)).astype(np.uint8)


def draw_fundus(size):
    rng = np.random.default_rng(0)
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    image = 150 - 45 * (x**2 + y**2) + rng.normal(0, 6, x.shape)
    for _ in range(12):
        endpoints = rng.integers(0, size, 4).tolist()
        cv2.line(image, endpoints[:2], endpoints[2:], 70, 3)
    return np.clip(image, 0, 255).astype(np.uint8)


def draw_scanner_export(image, footer=0, fundus_first=True):
    """Return `image` beside a fundus image, above a footer with text on gray level `footer`."""
    pair = [draw_fundus(len(image)), image]
    upper = np.hstack(pair if fundus_first else pair[::-1])
    lower = np.full((100, upper.shape[1]), footer, np.uint8)
    cv2.putText(lower, "OD  IR&OCT 30 ART(9) Q: 28", (12, 40), 0, 0.8, 255 - footer, 2)
    return np.vstack([upper, lower])
