import numpy as np
import pytest

from tests.support.writers import SyntheticVolume


@pytest.fixture
def source():
    """Noise, so that any swap of bscans, rows or columns shows."""
    rng = np.random.default_rng(0)
    bscans, fundus = (rng.integers(0, 256, shape, np.uint8) for shape in [(4, 70, 90), (80, 96)])
    return SyntheticVolume(bscans, fundus, laterality="OS", margin_mm=0.25)


@pytest.fixture
def layered_bscans():
    """Three B-scans with a horizontal band, which differ in brightness."""
    band = np.exp(-(((np.arange(80) - 30) / 9) ** 2))[:, None]
    noise = np.random.default_rng(0).uniform(0, 20, (3, 80, 96))
    return (np.multiply.outer([150, 190, 230], band) + noise).astype(np.uint8)
