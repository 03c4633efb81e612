"""Writers that store synthetic B-scans in scanner formats."""

import struct
from dataclasses import dataclass
from datetime import date
from functools import partial
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import pydicom
from PIL import Image
from pydicom import dcmread, encaps, uid

from octviewer.scans.volume import Patient, ScanLine

encode_jpeg_2000 = partial(imagecodecs.jpeg2k_encode, codecformat="j2k", reversible=True)
ENCODERS = {
    uid.JPEGBaseline8Bit: partial(imagecodecs.jpeg8_encode, level=100),
    uid.JPEGLosslessSV1: partial(imagecodecs.jpeg8_encode, lossless=True),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: encode_jpeg_2000,
}


@dataclass(frozen=True)
class SyntheticVolume:
    """`bscans` is frames × rows × columns of display gray, from the top of the fundus down."""

    bscans: np.ndarray
    fundus: np.ndarray | None = None
    laterality: str | None = "OD"
    acquisition_date: date = date(2024, 5, 6)
    patient: Patient = Patient("TEST-1", "Testname", "Sample", date(1960, 2, 3), "F")
    axial_um: float = 3.872
    lateral_um: float = 11.5
    margin_mm: float = 0
    """The fundus image margin on each side of the scanned square."""

    @property
    def width_mm(self):
        return self.bscans[0].shape[1] * self.lateral_um / 1000

    @property
    def fundus_pixel_mm(self):
        """Along x and y."""
        return [(self.width_mm + 2 * self.margin_mm) / side for side in self.fundus.shape[::-1]]

    @property
    def scan_lines(self):
        """Evenly over a square as wide as the scan, as the phantom's bscans are."""
        left, right, count = self.margin_mm, self.margin_mm + self.width_mm, len(self.bscans)
        ys = np.linspace(left, right, count).tolist() if count > 1 else [(left + right) / 2]
        return [ScanLine((left, y), (right, y)) for y in ys]


def write_heyex_xml(directory, *sources):
    """Write a study per source, for the first one's patient. File names sort against scan order."""
    directory.mkdir(parents=True, exist_ok=True)
    patient_info = sources[0].patient
    patient = {
        "PatientID": patient_info.id,
        "LastName": patient_info.family_name,
        "FirstNames": patient_info.given_name,
        "Birthdate": patient_info.born and _format_heyex_date(patient_info.born),
        "Sex": patient_info.sex,
        "Study": [
            _write_heyex_study(directory, source, number) for number, source in enumerate(sources)
        ],
    }
    root = ElementTree.Element("HEDX")
    _add_elements(root, {"BODY": {"Patient": patient}})
    ElementTree.ElementTree(root).write(index := directory / "export.xml", "utf-8", True)
    return index


def _write_heyex_study(directory, source, study):
    def write_image(number, image_type, image, spacings_mm, **location):
        name = f"{study}-{999 - number}.tif"
        Image.fromarray(image).save(directory / name)
        sizes = zip(
            ("Height", "Width", "ScaleX", "ScaleY"), (*image.shape, *spacings_mm), strict=True
        )
        return {
            "ImageNumber": number,
            "Laterality": {"OD": "R", "OS": "L"}.get(source.laterality),
            "ImageType": {"Type": image_type},
            "OphthalmicAcquisitionContext": dict(sizes) | location,
            "ImageData": {"ExamURL": f"file:///C:\\Export\\{name}"},
        }

    images = []
    if source.fundus is not None:
        images.append(write_image(0, "LOCALIZER", source.fundus, source.fundus_pixel_mm))
    spacings_mm = source.lateral_um / 1000, source.axial_um / 1000
    for number, (image, line) in enumerate(zip(source.bscans, source.scan_lines, strict=True), 1):
        start, end = ({"Coord": {"X": x, "Y": y}} for x, y in line)
        images.append(write_image(number, "OCT", image, spacings_mm, Start=start, End=end))
    image_type = "Volume" if len(source.bscans) > 1 else "Section"
    series = {"Type": image_type, "NumImages": len(images), "Image": images}
    return {"StudyDate": _format_heyex_date(source.acquisition_date), "Series": series}


def _format_heyex_date(day):
    return {"Date": {"Year": day.year, "Month": day.month, "Day": day.day}}


def _add_elements(parent, content):
    for name, value in content.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict):
                _add_elements(ElementTree.SubElement(parent, name), item)
            elif item is not None:
                ElementTree.SubElement(parent, name).text = str(item)


def write_vol(path, source, pattern=None):
    """`pattern` is 1 for a line, 2 a circle, 3 a volume, 5 radial. A .vol has no patient name."""
    count, (height, width) = len(source.bscans), source.bscans[0].shape
    header = bytearray(b"HSF-OCT-103".ljust(2048, b"\0"))
    spacings_mm = (
        source.lateral_um / 1000,
        source.width_mm / max(count - 1, 1),
        source.axial_um / 1000,
    )
    struct.pack_into("<3i3d", header, 12, width, count, height, *spacings_mm)
    if source.fundus is not None:
        struct.pack_into("<2i2d", header, 48, *source.fundus.shape[::-1], *source.fundus_pixel_mm)
    ticks = (source.acquisition_date - date(1601, 1, 1)).days * 864 * 10**9
    pattern = pattern or (3 if count > 1 else 1)
    struct.pack_into("<4sQ2i", header, 84, (source.laterality or "").encode(), ticks, pattern, 256)
    born = (source.patient.born - date(1899, 12, 30)).days if source.patient.born else 0
    struct.pack_into("<24sd", header, 140, source.patient.id.encode(), born)
    with path.open("wb") as file:
        file.write(header + (b"" if source.fundus is None else source.fundus.tobytes()))
        for image, (start, end) in zip(source.bscans, source.scan_lines, strict=True):
            file.write(struct.pack("<12si4d2i200x", b"HSF-BS-103", 256, *start, *end, 0, 256))
            linear = np.exp(8.285 * (image / 255) - 8.3) - 2.44e-4
            file.write(linear.astype("<f4").tobytes())
    return path


def write_dicom(path, source, syntax=uid.ExplicitVRLittleEndian):
    """Ophthalmic Tomography, with the fundus image beside it as `<name>-fundus`."""
    study = uid.generate_uid()
    scan = build_dicom_image(
        source, uid.OphthalmicTomographyImageStorage, np.stack(source.bscans), study
    )
    scan.Modality = "OPT"
    spacing = build_dataset(
        PixelSpacing=_format_decimals(source.axial_um / 1000, source.lateral_um / 1000)
    )
    scan.SharedFunctionalGroupsSequence = [build_dataset(PixelMeasuresSequence=[spacing])]
    if source.fundus is not None:
        fundus = build_dicom_image(
            source, uid.OphthalmicPhotography8BitImageStorage, source.fundus, study
        )
        x_mm, y_mm = source.fundus_pixel_mm
        fundus.Modality, fundus.PixelSpacing = "OP", _format_decimals(y_mm, x_mm)
        fundus.save_as(path.with_name(f"{path.name}-fundus"), enforce_file_format=True)
        locations = [
            build_dataset(
                ReferencedSOPInstanceUID=fundus.SOPInstanceUID,
                ReferenceCoordinates=[value for x, y in line for value in (y / y_mm, x / x_mm)],
                OphthalmicImageOrientation="LINEAR",
            )
            for line in source.scan_lines
        ]
        scan.PerFrameFunctionalGroupsSequence = [
            build_dataset(OphthalmicFrameLocationSequence=[location]) for location in locations
        ]
    if syntax.is_compressed:
        scan.compress(syntax)
    else:
        scan.file_meta.TransferSyntaxUID = syntax
    scan.save_as(path, enforce_file_format=True)
    return path


def build_dicom_image(source, sop_class, pixels, study):
    patient_info = source.patient
    image = build_dataset(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=sop_class,
        StudyInstanceUID=study,
        SeriesInstanceUID=uid.generate_uid(),
        StudyDate=f"{source.acquisition_date:%Y%m%d}",
        ImageLaterality={"OD": "R", "OS": "L"}.get(source.laterality, ""),
        PatientID=patient_info.id,
        PatientName=f"{patient_info.family_name}^{patient_info.given_name}",
        PatientBirthDate=f"{patient_info.born:%Y%m%d}" if patient_info.born else "",
        PatientSex=patient_info.sex,
    )
    image.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize)
    return image


def build_dataset(**elements):
    dataset = pydicom.Dataset()
    dataset.update(elements)
    return dataset


def _format_decimals(*values):
    return [f"{value:.10f}" for value in values]


def update_dicom(path, **elements):
    scan = dcmread(path)
    scan.update(elements)
    scan.save_as(path)


def replace_dicom_frames(path, syntax, streams, **options):
    scan = dcmread(path)
    scan.file_meta.TransferSyntaxUID = syntax
    scan.PixelData = encaps.encapsulate(list(map(bytes, streams)), **options)
    scan.save_as(path)


def build_frame_groups(**groups):
    """Each keyword is a sequence, with a dict of elements for each frame."""
    return [
        build_dataset(
            **{name: [build_dataset(**item)] for name, item in zip(groups, items, strict=True)}
        )
        for items in zip(*groups.values(), strict=True)
    ]


def build_e2e_series(patient, series, laterality, images, fundus, lines=None, scan_types=None):
    """Yield (patient, series, slice ID, image kind, chunk type, data). None omits an image."""

    def encode_image(pixels):
        return struct.pack("<12x2I", *pixels.shape) + pixels.tobytes()

    ticks = (date(2024, 5, 6) - date(1601, 1, 1)).days * 864 * 10**9
    identity = struct.pack("<31s66s4xc25s", b"S\xe4mple", b"Testname", b"F", b"TEST-%d" % patient)
    yield patient, 2**32 - 1, -1, 0, 9, identity
    yield patient, series, -1, 0, 3, bytes(4) + laterality
    yield patient, series, -1, 0, 0x40000000, encode_image(fundus)
    for index, pixels in reversed(list(enumerate(images))):
        endpoints = np.ravel(lines[index]) if lines else [0] * 4
        scan_type = scan_types[index] if scan_types else 0
        fields = *endpoints, 0.003872, len(images), scan_type, ticks
        yield patient, series, 2 * index, 0, 10004, struct.pack("<12x4f8xf24xI4xI12xQ8x", *fields)
        if pixels is not None:
            yield patient, series, 2 * index, 1, 0x40000000, encode_image(pixels)


def write_e2e(path, chunks, previous=0):
    directory = struct.Struct("<12s24x3I4x")
    entries = bytearray()
    body = bytearray()
    for patient, series, slice_id, image_kind, chunk_type, data in chunks:
        start = 140 + 44 * len(chunks) + len(body)
        ids = struct.pack("<3IiH2xI4x", patient, 1, series, slice_id, image_kind, chunk_type)
        entries += struct.pack("<3I4x", 140 + len(entries), start, len(data)) + ids
        body += struct.pack("<12s8x2I4x", b"MDbData", start, len(data)) + ids + data
    header = b"CMDb".ljust(36, b"\0") + directory.pack(b"MDbMDir", 0, 88, 0)
    path.write_bytes(header + directory.pack(b"MDbDir", len(chunks), 88, previous) + entries + body)
    return path


def write_topcon(path, file_type, images, stated_count=None, scan_mode=2):
    count = stated_count or len(images)
    height, width = images[0].shape
    bgr = np.dstack([images[0]] * 3)
    if file_type == b"FDA":
        streams = [bytes(imagecodecs.jpeg2k_encode(image)) for image in (*images, bgr)]
        *bscans, fundus = (struct.pack("<I", len(stream)) + stream for stream in streams)
        header = struct.pack("<B8x3I4x", scan_mode, width, height, count)
        chunks = {
            b"@IMG_JPEG": header + b"".join(bscans),
            b"@IMG_FUNDUS": struct.pack("<4I4x", width, height, 24, 1) + fundus,
        }
    else:
        raw = (images * np.uint16(257)).tobytes()
        header = struct.pack("<B4IxI", scan_mode, width, height, 16, count, len(raw))
        chunks = {
            b"@IMG_SCAN_03": header + raw,
            b"@IMG_OBS": struct.pack("<4IxI", width, height, 24, 1, bgr.size) + bgr.tobytes(),
        }
    identity = b"TEST-1", b"Sample", b"Testname", 2, 1960, 2, 3
    chunks[b"@PATIENT_INFO_02"] = struct.pack("<32s32s40sB3H504x", *identity)
    chunks[b"@CAPTURE_INFO_02"] = struct.pack("<B105x6H", 1, 2024, 5, 6, 9, 30, 0)
    chunks[b"@PARAM_SCAN_04"] = struct.pack("<12x3d18x", width * 0.0115, 6, 2.6)
    body = (
        bytes([len(name)]) + name + struct.pack("<I", len(data)) + data
        for name, data in chunks.items()
    )
    path.write_bytes(b"FOCT" + file_type + bytes(8) + b"".join(body) + b"\0")
    return path


def strip_dicom_preamble(path, *, keep_meta=False, is_implicit=True):
    if keep_meta:
        path.write_bytes(path.read_bytes()[132:])
    else:
        pydicom.Dataset(dict(dcmread(path).items())).save_as(path, implicit_vr=is_implicit)
    return path
