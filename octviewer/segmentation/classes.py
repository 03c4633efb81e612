"""The segmentation's classes and boundaries."""

from enum import IntEnum


class SegmentationClass(IntEnum):
    """VITREOUS to CHOROID are in depth order. IRF lies inside the layers from RNFL to ONL."""

    VITREOUS = 0
    RNFL = 1
    GCL_IPL = 2
    INL = 3
    OPL = 4
    ONL = 5
    """With the external limiting membrane and the myoid zone."""
    PHOTORECEPTORS = 6
    """The ellipsoid zone and the outer segments."""
    SRF = 7
    SHRM = 8
    """Shares the subretinal space with SRF, in either order."""
    RPE = 9
    PED = 10
    """Everything between the RPE and Bruch's membrane, drusen included."""
    CHOROID = 11
    """Everything below Bruch's membrane."""
    IRF = 12


DEPTH_CLASS_COUNT = int(SegmentationClass.IRF)
"""The classes that partition an A-scan: all but IRF."""

BOUNDARY_CLASSES = {
    "ILM": SegmentationClass.RNFL,
    "RNFL_GCL": SegmentationClass.GCL_IPL,
    "IPL_INL": SegmentationClass.INL,
    "INL_OPL": SegmentationClass.OPL,
    "OPL_ONL": SegmentationClass.ONL,
    "EZ": SegmentationClass.PHOTORECEPTORS,
    "OS_TIPS": SegmentationClass.SRF,
    "RPE_TOP": SegmentationClass.RPE,
    "RPE_BOTTOM": SegmentationClass.PED,
    "BM": SegmentationClass.CHOROID,
}
"""Each boundary, from the top down, and the class that starts below it."""

LESIONS = (
    SegmentationClass.IRF,
    SegmentationClass.SRF,
    SegmentationClass.SHRM,
    SegmentationClass.PED,
)

UNKNOWN = len(SegmentationClass)
"""The index, in a class map, of the pixels of an A-scan that was not segmented."""
CLASS_NAMES = (*(member.name for member in SegmentationClass), "UNKNOWN")
