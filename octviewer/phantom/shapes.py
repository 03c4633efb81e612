"""Height profiles in the retinal plane. They are functions of x and y, so B-scans agree in 3-D."""

import numpy as np

from octviewer.phantom.random_fields import sample_uniform


def compute_gaussian(r: np.ndarray) -> np.ndarray:
    return np.exp(-r * r)


def compute_dome(r: np.ndarray, power: float = 1) -> np.ndarray:
    """Return 1 at r = 0 and 0 from r = 1. `power` ½ is an ellipse; higher values taper."""
    return np.maximum(1 - r * r, 0) ** power


def smoothstep(value: np.ndarray, start: float, end: float) -> np.ndarray:
    """Interpolate smoothly from 0 at `start` to 1 at `end`."""
    fraction = (value - start) / (end - start)
    t = np.minimum(np.maximum(fraction, 0), 1)
    return t * t * (3 - 2 * t)


def compute_dome_heights(
    x: np.ndarray, y: float, table: np.ndarray, power: float = 0.5
) -> np.ndarray:
    """Return the maximum dome height at each x. The rows of `table` are x, y, radius, height."""
    center_x, center_y, radius, height = table[:, np.abs(table[1] - y) < table[2], None]
    profile = np.maximum(1 - ((x - center_x) ** 2 + (y - center_y) ** 2) / radius**2, 0)
    return (profile * height ** (1 / power)).max(axis=0, initial=0) ** power


def sample_voronoi_cells(
    seed: int, name: str, x: np.ndarray, y: float
) -> tuple[np.ndarray, np.ndarray]:
    """Sample rounded unit cells with thin walls. Return the height and the cell's random value."""
    samples = sample_uniform(seed, name, 3, 32, 32)
    step_x, step_y = np.mgrid[-1:2, -1:2].reshape(2, 9, 1)
    column = np.floor(x).astype(np.intp) + step_x
    row = int(np.floor(y)) + step_y
    jitter_x, jitter_y, cell_values = samples.reshape(3, -1).take(
        (row & 31) * 32 + (column & 31), axis=1
    )
    squared_distances = (column + jitter_x - x) ** 2 + 0.12 * (row + jitter_y - y) ** 2
    nearest = squared_distances.argmin(axis=0), np.arange(len(x))
    distance = np.sqrt(squared_distances[nearest])
    squared_distances[nearest] = np.inf
    normalized_radius = 2 * distance / (distance + np.sqrt(squared_distances.min(axis=0)))
    return np.sqrt(np.maximum(1 - (normalized_radius / 0.95) ** 4, 0)), cell_values[nearest]
