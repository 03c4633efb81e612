import numpy as np
import pytest

from octviewer.core.errors import InputError
from octviewer.measurement.etdrs import (
    SECTOR_NAMES,
    SECTORS,
    compute_sector_means,
)
from octviewer.measurement.thickness import (
    build_en_face_map,
    get_scan_center_mm,
)
from octviewer.scans.volume import Laterality, ScanLine

CENTER = 4.0, 5.0


def compute_etdrs_um(thickness, center_mm, laterality):
    means = compute_sector_means(thickness, center_mm)
    by_name = {sector.get_name(laterality): mean for sector, mean in means.items()}
    return {name: by_name.get(name) for name in SECTOR_NAMES}


def create_line(degrees, offset_mm=0.0, length_mm=6.2):
    direction = np.exp(1j * np.radians(degrees))
    ends = complex(*CENTER) + direction * (np.array([-0.5, 0.5]) * length_mm + 1j * offset_mm)
    return ScanLine(*((end.real, end.imag) for end in ends))


def create_raster(degrees=0, height_mm=6.2):
    return [create_line(degrees, offset) for offset in np.linspace(-0.5, 0.5, 25) * height_mm]


def sample_plane(lines):
    """Sample a thickness of 300 µm that rises by 10 µm/mm to the right and 20 µm/mm upwards."""
    x, y = (np.array([np.linspace(*line, 128) for line in lines]) - CENTER).transpose(2, 0, 1)
    return 300 + 10 * x - 20 * y


def get_plane_means(nasal_sign=1):
    """A sector's mean is the value at its centroid."""
    grid = {"C0": 300}
    for ring, (inner, outer) in enumerate([(0.5, 1.5), (1.5, 3)], 1):
        centroid = 2 / 3 * (outer**3 - inner**3) / (outer**2 - inner**2) * np.sinc(1 / 4)
        slopes = {"S": 20, "I": -20, "N": 10 * nasal_sign, "T": -10 * nasal_sign}
        grid |= {f"{side}{ring}": 300 + slope * centroid for side, slope in slopes.items()}
    return grid


@pytest.mark.parametrize(
    "lines",
    [
        create_raster(),
        create_raster()[::-1],
        create_raster(90),
        create_raster(205),
        [ScanLine(*line[:: (-1) ** index]) for index, line in enumerate(create_raster())],
        [create_line(degrees) for degrees in range(90, -90, -15)],
    ],
    ids=["downwards", "upwards", "vertical", "oblique", "alternating", "radial"],
)
def test_etdrs_every_scan_pattern_gives_same_means(lines):
    assert get_scan_center_mm(lines) == pytest.approx(CENTER)
    grid = compute_etdrs_um(build_en_face_map(sample_plane(lines), lines), CENTER, Laterality.RIGHT)
    assert grid == pytest.approx(get_plane_means(), abs=0.4)


def test_etdrs_nasal_and_temporal_depend_on_laterality():
    thickness = build_en_face_map(sample_plane(create_raster()), create_raster())
    assert compute_etdrs_um(thickness, CENTER, Laterality.LEFT) == pytest.approx(
        get_plane_means(-1), abs=0.1
    )
    unknown = compute_etdrs_um(thickness, CENTER, None)
    assert {name for name in SECTOR_NAMES if unknown[name] is None} == {"N1", "N2", "T1", "T2"}
    by_side = compute_sector_means(thickness, CENTER)
    for sector in SECTORS:
        x, y = sector.label_position_mm
        assert by_side[sector] == pytest.approx(300 + 10 * x - 20 * y, abs=3.5)


def test_etdrs_moved_grid_omits_unscanned_sectors():
    thickness = build_en_face_map(sample_plane(create_raster()), create_raster())
    moved = compute_etdrs_um(thickness, (5.2, 5), Laterality.RIGHT)
    assert moved["C0"] == pytest.approx(312, abs=0.1)
    assert [name for name in SECTOR_NAMES if moved[name] is None] == ["N2"]
    assert set(compute_etdrs_um(thickness, (-40, 90), Laterality.RIGHT).values()) == {None}


def test_en_face_map_missing_bscan_blanks_only_its_strip():
    rows = sample_plane(create_raster())
    rows[12] = np.nan
    thickness = build_en_face_map(rows, create_raster())
    assert np.isnan(thickness.values_um).mean() == pytest.approx(1 / 24, abs=0.004)
    assert thickness.extent_mm == pytest.approx((0.9, 1.9, 7.1, 8.1))
    assert compute_etdrs_um(thickness, CENTER, Laterality.RIGHT)["C0"] is None


@pytest.mark.parametrize(
    "lines", [[create_line(0), create_line(90)], [create_line(0, -3), create_line(0, 3)]]
)
def test_en_face_map_distant_lines_are_not_interpolated(lines):
    assert np.isnan(build_en_face_map(sample_plane(lines), lines).values_um).all()


@pytest.mark.parametrize(
    "lines", [[create_line(0)], [create_line(0)] * 3, [create_line(0, 2), create_line(60, -2)]]
)
def test_en_face_map_lines_without_area_raise(lines):
    with pytest.raises(InputError, match="line"):
        build_en_face_map(sample_plane(lines), lines)
