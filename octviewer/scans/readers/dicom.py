"""Reader for DICOM: Ophthalmic Tomography with its geometry, and other images without any."""

from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import NamedTuple

from octviewer.scans import geometry, header_fields
from octviewer.scans.digests import build_v1_series
from octviewer.scans.errors import ScanError, wrap_file_errors
from octviewer.scans.pixels import check_frame_count
from octviewer.scans.readers import dicom_geometry
from octviewer.scans.readers.dicom_file import DicomFile, get_text
from octviewer.scans.readers.dicom_geometry import FrameReference
from octviewer.scans.readers.dicom_series import (
    DicomDirectory,
    DicomInstance,
    index_parent_directory,
)
from octviewer.scans.signatures import Format
from octviewer.scans.volume import BScan, FundusImage, Patient, ScanPattern, Volume

_DATE_KEYWORDS = (
    "AcquisitionDateTime",
    "AcquisitionDate",
    "ContentDate",
    "SeriesDate",
    "StudyDate",
)
# oct-converter's defaults in µm: 10 is the lateral spacing for .e2e, 2 both spacings for .img,
# 20 for Bioptigen and 15 for Optovue.
_PLACEHOLDER_LATERAL_UM = 10
_PLACEHOLDER_SQUARE_UM = (2, 15, 20)


class _Slot(NamedTuple):
    """One B-scan of a series of single-frame files. `path` is None if its file is missing."""

    number: int
    path: Path | None


def open_dicom(path: Path) -> list[Volume]:
    file = DicomFile(path)
    if not file.is_tomography:
        file.check_pixel_data()
        return [_build_volume(file, range(file.frame_count))]
    instance = DicomInstance.from_file(file)
    directory = index_parent_directory(instance)
    fundus_path = directory.find_fundus_path(instance)
    if len(series := directory.list_series_instances(instance)) > 1:
        slots = _list_slots(directory.list_volume_instances(instance), directory)
        volume = replace(
            _build_volume(file, range(1)),
            bscan_count=len(slots),
            read_bscan=lambda index: _read_slot(slots[index]),
            bscan_paths=tuple(slot.path or path for slot in slots),
            v1_series=build_v1_series(_list_slots(series, directory), slots, _read_slot),
        )
        frames = [(DicomFile(slot.path), 0) if slot.path else None for slot in slots]
        volume = _add_geometry(volume, frames, fundus_path)
        has_circles = any(member.is_circle for member in series)
        return [geometry.mark_disc_scan(volume) if has_circles else volume]
    file.check_pixel_data()
    flags = [dicom_geometry.is_circle((file, index)) for index in range(file.frame_count)]
    volumes = [
        _add_geometry(_build_volume(file, indices), [(file, i) for i in indices], fundus_path)
        for indices, _ in header_fields.group_circle_runs(flags)
    ]
    return list(map(geometry.mark_disc_scan, volumes)) if len(volumes) > 1 else volumes


def _build_volume(file: DicomFile, frame_indices: range) -> Volume:
    header = file.header
    alphabetic_name = get_text(header, "PatientName").partition("=")[0]
    family_name, given_name, *_ = f"{alphabetic_name}^".split("^")
    return Volume(
        file.path,
        Format.DICOM,
        len(frame_indices),
        file.shape[1],
        file.shape[0],
        lambda index: file.read_frame(frame_indices[index]),
        laterality=dicom_geometry.get_laterality(file),
        acquisition_date=_get_first_date(file, *_DATE_KEYWORDS),
        patient=Patient(
            get_text(header, "PatientID"),
            family_name,
            given_name,
            _get_first_date(file, "PatientBirthDate"),
            header_fields.parse_sex(get_text(header, "PatientSex")),
        ),
        study_uid=get_text(header, "StudyInstanceUID") or None,
        v1_series=build_v1_series(range(file.frame_count), frame_indices, file.read_frame),
    )


def _list_slots(instances: list[DicomInstance], directory: DicomDirectory) -> list[_Slot]:
    slots = [_Slot(item.number or 0, item.path) for item in instances]
    slots += [_Slot(number, None) for number in directory.list_missing_numbers(instances)]
    check_frame_count(len(slots))
    return sorted(slots, key=lambda slot: slot.number)


def _read_slot(slot: _Slot) -> BScan:
    if slot.path is None:
        raise ScanError(f"instance {slot.number} of the DICOM series is missing or corrupt")
    return _read_first_frame(slot.path)


def _add_geometry(
    volume: Volume, slots: list[FrameReference | None], fundus_path: Path | None
) -> Volume:
    """`slots` has a frame for each B-scan, or None for a missing one."""
    frames = list(filter(None, slots))
    axial_um, lateral_um = (
        header_fields.get_unique_value(map(header_fields.parse_spacing_um, spacings_mm))
        for spacings_mm in zip(*map(dicom_geometry.get_spacing_mm, frames), strict=True)
    )
    volume = replace(volume, axial_um=axial_um, lateral_um=lateral_um)
    if dicom_geometry.is_from_oct_converter(frames[0][0]):
        return _remove_placeholders(volume)

    lines = size_mm = None
    if fundus_path:
        with suppress(ScanError), wrap_file_errors(fundus_path):  # read_fundus reports the cause
            fundus = DicomFile(fundus_path)
            y_mm, x_mm = dicom_geometry.get_spacing_mm((fundus, 0))
            size_mm = header_fields.compute_size_mm(fundus.shape, x_mm, y_mm)
            if size_mm and x_mm and y_mm:
                lines = header_fields.get_complete_lines(
                    [dicom_geometry.get_fundus_line(frame, (x_mm, y_mm)) for frame in frames]
                )
    if not lines and (lines := dicom_geometry.get_patient_scan_lines(frames)):
        size_mm = None  # patient coordinates are not registered to the fundus image

    def read_fundus() -> FundusImage:
        assert fundus_path
        return FundusImage(_read_first_frame(fundus_path).to_uint8(), size_mm)

    slice_mm = None if lines else dicom_geometry.get_slice_spacing_mm(frames[0])
    volume = replace(
        volume,
        slice_um=header_fields.parse_spacing_um(slice_mm),
        pattern=ScanPattern.CIRCLE if dicom_geometry.is_circle(frames[0]) else None,
        scan_lines=lines if len(frames) == len(slots) else None,
        read_fundus=read_fundus if fundus_path else None,
    )
    positions = iter(lines or map(dicom_geometry.get_fundus_line, frames))
    slot_lines = [next(positions) if slot else None for slot in slots]
    volume = geometry.apply_positions(volume, slot_lines, is_isotropic=bool(lines))
    if volume.pattern != ScanPattern.CIRCLE and dicom_geometry.is_disc_scan(frames[0][0]):
        return replace(volume, pattern=ScanPattern.DISC)
    if geometry.needs_bscan_order(volume) and dicom_geometry.is_non_volumetric(frames[0][0]):
        return replace(volume, pattern=ScanPattern.LINES)
    return volume


def _remove_placeholders(volume: Volume) -> Volume:
    """Discard the values that oct-converter writes when its source specifies none."""
    ignored = "B-scan positions"
    if volume.axial_um == volume.lateral_um and volume.axial_um in _PLACEHOLDER_SQUARE_UM:
        ignored += f" and pixel spacing ({volume.axial_um:g} µm)"
        volume = replace(volume, axial_um=None, lateral_um=None)
    elif volume.lateral_um == _PLACEHOLDER_LATERAL_UM:
        ignored += f" and lateral spacing ({volume.lateral_um:g} µm)"
        volume = replace(volume, lateral_um=None)
    return replace(volume, notes=(f"the file's {ignored} are oct-converter's placeholders",))


def _read_first_frame(path: Path) -> BScan:
    with wrap_file_errors(path):
        file = DicomFile(path)
        file.check_pixel_data()
        return file.read_frame(0)


def _get_first_date(file: DicomFile, *keywords: str) -> date | None:
    for keyword in keywords:
        with suppress(ValueError):
            return date.fromisoformat(get_text(file.header, keyword)[:8])
    return None
