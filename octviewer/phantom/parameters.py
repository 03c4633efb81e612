"""Every parameter of the phantom, declared once. The defaults are the `spectralis` preset.

Field names are the keys of preset files and `--set`, and seed `sample_eye`: do not rename them.
"""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from octviewer.core.parameters import ParameterSchema
from octviewer.physics.intensity_model import (
    AXIAL_UM_LIMITS,
    RANGE_DB_LIMITS,
    DisplayTransform,
    IntensityModel,
)
from octviewer.scans.volume import Laterality

MAX_SEED = 2**32 - 1
ParameterValue = float | int | str


def _declare(
    title: str,
    minimum: float,
    maximum: float,
    unit: str,
    description: str,
    *,
    sd: float = 0,
    exponent: float = 1,
) -> Meta:
    """Declare a numeric parameter.

    `sd` is its standard deviation between random eyes; for the unit ×, that of its logarithm.
    `exponent` maps its slider: above 1, low values get more of the slider's length.
    """
    extra = {"unit": unit, "sd": sd, "slider_exponent": exponent}
    return Meta(ge=minimum, le=maximum, title=title, description=description, extra=extra)


class Pathology(StrEnum):
    NORMAL = "NORMAL"
    DRUSEN = "DRUSEN"
    CNV = "CNV"
    AMD = "AMD"
    DME = "DME"
    DR = "DR"
    CSR = "CSR"
    MH = "MH"
    OTHER = "OTHER"


class LesionParameters(Struct, frozen=True):
    size: Annotated[float, _declare("Size", 0.1, 2.5, "×", "Relative lesion diameter", sd=0.2)] = 1
    severity: Annotated[
        float, _declare("Severity", 0, 1, "", "Elevation, fluid and layer disruption", sd=0.18)
    ] = 0.55
    x_mm: Annotated[float, _declare("X offset", -3, 3, "mm", "Right of the fovea", sd=0.25)] = 0
    y_mm: Annotated[float, _declare("Y offset", -3, 3, "mm", "Inferior to the fovea", sd=0.04)] = 0


class EyeParameters(Struct, frozen=True):
    side: Annotated[
        Laterality, Meta(title="Laterality", description="In OD, the optic disc is on the right")
    ] = Laterality.RIGHT
    thickness: Annotated[
        float, _declare("Retinal thickness", 0.6, 1.5, "×", "Scales RNFL to ONL", sd=0.06)
    ] = 1
    choroid: Annotated[
        float, _declare("Choroid thickness", 0.2, 2.5, "×", "Scales the choroid", sd=0.28)
    ] = 1
    topography: Annotated[
        float, _declare("Topography", 0, 1, "", "0 gives flat layers with no fovea or optic disc")
    ] = 1
    pit_depth: Annotated[
        float,
        _declare("Foveal pit depth", 0, 1, "", "Fraction of inner layers absent there", sd=0.03),
    ] = 0.97
    pit_radius_mm: Annotated[
        float, _declare("Foveal pit radius", 0.2, 1, "mm", "Where the depth falls to 1/e", sd=0.06)
    ] = 0.52
    nerve_fibres: Annotated[
        float, _declare("RNFL thickening", 0, 3, "×", "Increase towards the optic disc", sd=0.2)
    ] = 1
    vessels: Annotated[
        float, _declare("Vessel calibre", 0, 2, "×", "Scales the retinal vessels", sd=0.1)
    ] = 1
    pigment: Annotated[
        float, _declare("Pigmentation", 0.2, 5, "×", "Absorption in the RPE and choroid", sd=0.5)
    ] = 1


class PoseParameters(Struct, frozen=True):
    depth_um: Annotated[
        float, _declare("Axial position", 100, 3000, "µm", "Depth of Bruch's membrane", sd=130)
    ] = 950
    tilt_deg: Annotated[
        float, _declare("Tilt", -20, 20, "°", "Positive is deeper on the right", sd=2)
    ] = 0
    curvature_per_mm: Annotated[
        float, _declare("Curvature", -0.1, 0.2, "1/mm", "Positive raises the edges", sd=0.014)
    ] = 0.016
    fovea_x_mm: Annotated[
        float, _declare("Fovea offset", -3, 3, "mm", "Right of the image center", sd=0.18)
    ] = 0
    slice_y_mm: Annotated[
        float, _declare("B-scan position", -6, 6, "mm", "Inferior to the fovea", sd=0.03)
    ] = 0


class ScanParameters(Struct, frozen=True):
    rows: Annotated[int, _declare("Rows", 64, 2048, "px", "Samples per A-scan")] = 496
    columns: Annotated[int, _declare("Columns", 64, 2048, "px", "A-scans per B-scan")] = 512
    axial_um: Annotated[
        float, _declare("Axial spacing", *AXIAL_UM_LIMITS, "µm", "Depth per row", exponent=2.5)
    ] = 3.87
    width_mm: Annotated[float, _declare("Scan width", 0.3, 12, "mm", "Length of the scan line")] = 6
    reference_index: Annotated[
        float, _declare("Reference index", 1, 1.6, "", "Converts optical path length to depth")
    ] = 1.36

    @property
    def lateral_um(self) -> float:
        return 1000 * self.width_mm / self.columns


class OpticsParameters(Struct, frozen=True):
    passes: Annotated[int, _declare("Passes", 1, 2, "", "2 is round-trip attenuation")] = 2
    axial_fwhm_um: Annotated[
        float, _declare("Axial PSF", 1, 30, "µm", "Full width at half maximum", sd=0.7)
    ] = 8
    lateral_fwhm_um: Annotated[
        float, _declare("Lateral PSF", 1, 80, "µm", "Full width at half maximum", sd=1.5)
    ] = 17
    roll_off_db_per_mm: Annotated[
        float, _declare("Roll-off", 0, 20, "dB/mm", "Sensitivity loss with depth", sd=0.5)
    ] = 2
    specular: Annotated[
        float, _declare("Specularity", 0, 1, "", "Reflection from interfaces normal to the beam")
    ] = 1
    vignetting_db: Annotated[
        float, _declare("Vignetting", 0, 20, "dB", "Signal loss at the lateral edges", sd=1.2)
    ] = 1.5


class NoiseParameters(Struct, frozen=True):
    speckle: Annotated[float, _declare("Speckle", 0, 1, "", "1 is fully developed speckle")] = 1
    frames: Annotated[
        float, _declare("Frame averaging", 1, 100, "×", "Independent frames", sd=0.4, exponent=2)
    ] = 9
    snr_db: Annotated[
        float, _declare("SNR", 0, 80, "dB", "Of a 0 dB signal in the top row", sd=3)
    ] = 17
    snr_decay_per_row: Annotated[
        float, _declare("SNR decay", 0, 0.05, "1/px", "λ in SNR(r) = SNR·exp(−λr), in dB")
    ] = 0
    fall_db_per_mm: Annotated[
        float, _declare("Noise floor slope", -10, 20, "dB/mm", "Decrease with depth", sd=1.2)
    ] = 9.7


class DisplayParameters(Struct, frozen=True):
    curve: Annotated[
        DisplayTransform,
        Meta(title="Display transform", description="Maps intensity to gray level"),
    ] = DisplayTransform.FOURTH_ROOT
    white_db: Annotated[
        float, _declare("White level", -20, 40, "dB", "Intensity displayed as white", sd=1.4)
    ] = 12.4
    range_db: Annotated[
        float, _declare("Dynamic range", *RANGE_DB_LIMITS, "dB", "Of the log transform")
    ] = 40
    floor_removed: Annotated[
        float, _declare("Noise subtraction", 0, 1, "", "Fraction of the noise floor", sd=0.06)
    ] = 0.76


class VariationParameters(Struct, frozen=True):
    lesion: Annotated[float, _declare("Lesion", 0, 2, "×", "Scales the SD of the lesion")] = 1
    eye: Annotated[float, _declare("Anatomy", 0, 2, "×", "Scales the SD of the anatomy")] = 1
    pose: Annotated[float, _declare("Pose", 0, 2, "×", "Scales the SD of the pose")] = 1
    scanner: Annotated[
        float, _declare("Scanner", 0, 2, "×", "Scales the SD of the optics, noise and display")
    ] = 1


class Material(Struct, frozen=True):
    mu_s_per_mm: Annotated[
        float, _declare("µs", 0, 100, "1/mm", "Scattering coefficient", exponent=3)
    ]
    mu_a_per_mm: Annotated[
        float, _declare("µa", 0, 50, "1/mm", "Absorption coefficient", exponent=3)
    ]
    index: Annotated[float, _declare("n", 1, 1.8, "", "Refractive index")]
    anisotropy: Annotated[
        float,
        _declare("g", 0, 0.999, "", "Anisotropy: a higher g reduces backscatter", exponent=0.3),
    ]
    texture: Annotated[
        float, _declare("Texture", 0, 1, "", "Heterogeneity that frame averaging does not remove")
    ]


class Layer(Material, frozen=True):
    thickness_um: Annotated[
        float,
        _declare("Thickness", 0, 2000, "µm", "At the foveal rim; 0 omits the layer", exponent=3),
    ]


class LayerTable(Struct, frozen=True):
    """Ordered from the vitreous to the sclera."""

    RNFL: Annotated[Layer, Meta(title="Nerve fibre layer")] = Layer(4, 0.05, 1.36, 0.79, 0.35, 20)
    GCL: Annotated[Layer, Meta(title="Ganglion cell layer")] = Layer(1, 0.04, 1.36, 0.92, 0.25, 50)
    IPL: Annotated[Layer, Meta(title="Inner plexiform")] = Layer(1.3, 0.03, 1.36, 0.895, 0.2, 42)
    INL: Annotated[Layer, Meta(title="Inner nuclear")] = Layer(0.6, 0.03, 1.36, 0.945, 0.35, 38)
    OPL: Annotated[Layer, Meta(title="Outer plexiform")] = Layer(1.05, 0.06, 1.36, 0.91, 0.4, 26)
    ONL: Annotated[Layer, Meta(title="Outer nuclear")] = Layer(0.3, 0.02, 1.36, 0.96, 0.2, 68)
    ELM: Annotated[Layer, Meta(title="External limiting membrane")] = Layer(
        1.4, 0, 1.36, 0.88, 0.25, 6
    )
    MZ: Annotated[Layer, Meta(title="Myoid zone")] = Layer(0.4, 0.02, 1.36, 0.95, 0.2, 16)
    EZ: Annotated[Layer, Meta(title="Ellipsoid zone")] = Layer(6, 0.05, 1.38, 0.72, 0.25, 12)
    OS: Annotated[Layer, Meta(title="Outer segments")] = Layer(1.5, 0.1, 1.38, 0.87, 0.25, 16)
    IZ: Annotated[Layer, Meta(title="Interdigitation zone")] = Layer(5, 0.1, 1.38, 0.78, 0.3, 13)
    RPE: Annotated[Layer, Meta(title="Pigment epithelium")] = Layer(16, 7.5, 1.4, 0.78, 0.2, 18)
    BM: Annotated[Layer, Meta(title="Bruch's membrane")] = Layer(9, 0.1, 1.4, 0.8, 0.2, 5)
    choroid: Layer = Layer(4.2, 1.35, 1.37, 0.895, 0.85, 230)
    sclera: Layer = Layer(5.4, 0.1, 1.38, 0.92, 0.2, 1200)


class MaterialTable(Struct, frozen=True):
    vitreous: Material = Material(0, 0, 1.336, 0.97, 0.5)
    blood: Material = Material(15, 1, 1.38, 0.98, 0.3)
    fluid: Material = Material(0.02, 0, 1.34, 0.97, 0.5)
    drusen: Material = Material(2, 0.1, 1.39, 0.85, 0.3)
    neovascular: Material = Material(2.6, 0.3, 1.38, 0.84, 0.6)
    exudate: Material = Material(13, 1, 1.4, 0.86, 0.5)
    membrane: Material = Material(5, 0, 1.38, 0.72, 0.3)


class PhantomParameters(Struct, frozen=True):
    """Determines one simulated B-scan. Modify it with `replace_parameters`, which validates."""

    pathology: Annotated[Pathology, Meta(description="OTHER is an epiretinal membrane")] = (
        Pathology.NORMAL
    )
    seed: Annotated[
        int, _declare("Seed", 0, MAX_SEED, "", "Seeds the vessels, lesions, texture and noise")
    ] = 0
    take: Annotated[
        int, _declare("Noise seed", 0, MAX_SEED, "", "Seeds only speckle and noise")
    ] = 0
    lesion: LesionParameters = LesionParameters()
    eye: Annotated[EyeParameters, Meta(title="Anatomy")] = EyeParameters()
    pose: PoseParameters = PoseParameters()
    scan: Annotated[ScanParameters, Meta(title="Scan geometry")] = ScanParameters()
    optics: OpticsParameters = OpticsParameters()
    noise: NoiseParameters = NoiseParameters()
    display: DisplayParameters = DisplayParameters()
    variation: VariationParameters = VariationParameters()
    layers: LayerTable = LayerTable()
    materials: MaterialTable = MaterialTable()

    @property
    def intensity_model(self) -> IntensityModel:
        """The model that converts this phantom's images back to linear intensity."""
        return IntensityModel(self.display.curve, self.display.range_db, self.scan.axial_um)


PARAMETERS = ParameterSchema(PhantomParameters, unknown_key_hint="see `octviewer parameters`")
replace_parameters = PARAMETERS.replace
