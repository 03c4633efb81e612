"""A report for a PACS: the key B-scans as Secondary Capture, and the PDF as Encapsulated PDF."""

import io
from datetime import date, datetime
from pathlib import Path

from pydicom import Dataset, FileMetaDataset, uid

from octviewer import __version__
from octviewer.core.files import write_atomic
from octviewer.export.volume_report import VolumeReport
from octviewer.presentation.bscan_figure import BScanFigure
from octviewer.presentation.formatting import DISCLAIMER, format_headline, format_review
from octviewer.scans.readers.dicom_file import DicomFile, get_text
from octviewer.scans.volume import Laterality, Volume

_MAX_VALUE_BYTES = 64
_MAX_COMMENT_LENGTH = 10_000
_LATERALITY_CODES = {Laterality.RIGHT: "R", Laterality.LEFT: "L", None: ""}
# A PACS quarantines an instance whose values differ from its study's, or overwrites the study's.
_STUDY_KEYWORDS = (
    *("PatientName", "PatientID", "IssuerOfPatientID", "ReferringPhysicianName"),
    *("StudyDate", "StudyTime", "StudyID", "StudyDescription", "AccessionNumber"),
)


def write_dicom_report(report: VolumeReport, pdf: bytes, model: str, directory: Path) -> None:
    """Writes all of the volume's instances or none, each named by its UID.

    They join the source's study if the source is DICOM.
    """
    if report.measurements is None:
        return
    volume = report.measurements.volume
    study = _build_study_attributes(volume)
    item = report.item
    lines = [format_headline(item.prediction), item.prediction.message]
    lines += [f"Reviewer: {format_review(item.annotations)}", *report.format_manual_edits()]
    comments = "\r\n".join(filter(None, [*lines, model, DISCLAIMER]))
    series_uid = uid.generate_uid(None)
    instances = [
        _build_secondary_capture(volume, figure, series_uid, number, comments)
        for number, figure in enumerate(report.figures, 1)
    ]
    instances.append(_build_encapsulated_pdf(volume, pdf))
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{instance.SOPInstanceUID}.dcm" for instance in instances]
    try:
        for path, instance in zip(paths, instances, strict=True):
            instance.update(study)  # type: ignore[arg-type]
            # Encoded in memory, since pydicom puts a traceback into an OSError's message.
            instance.save_as(content := io.BytesIO(), enforce_file_format=True)
            write_atomic(path, content.getvalue())
    except BaseException:
        for path in paths:
            path.unlink(missing_ok=True)
        raise


def _build_secondary_capture(
    volume: Volume, figure: BScanFigure, series_uid: str, number: int, comments: str
) -> Dataset:
    dataset = _create_instance(uid.SecondaryCaptureImageStorage)
    dataset.Modality = "OT"
    dataset.SeriesInstanceUID = series_uid
    dataset.SeriesNumber = 9001
    dataset.SeriesDescription = "octviewer key slices"
    dataset.BodyPartExamined = "EYE"
    dataset.Laterality = _LATERALITY_CODES[volume.laterality]
    dataset.InstanceNumber = number
    dataset.ImageType = ["DERIVED", "SECONDARY"]
    dataset.PatientOrientation = ""
    comments = f"{figure.format_title()}. {figure.caption}\r\n{comments}"
    dataset.ImageComments = comments[:_MAX_COMMENT_LENGTH]
    dataset.set_pixel_data(figure.rgb, "RGB", 8, generate_instance_uid=False)
    return dataset


def _build_encapsulated_pdf(volume: Volume, pdf: bytes) -> Dataset:
    dataset = _create_instance(uid.EncapsulatedPDFStorage)
    dataset.Modality = "DOC"
    dataset.SeriesInstanceUID = uid.generate_uid(None)
    dataset.SeriesNumber = 9002
    dataset.SeriesDescription = "octviewer report"
    dataset.InstanceNumber = 1
    dataset.AcquisitionDateTime = _encode_date(volume.acquisition_date)
    dataset.BurnedInAnnotation = "YES"
    dataset.DocumentTitle = "OCT report"
    dataset.ConceptNameCodeSequence = []
    dataset.MIMETypeOfEncapsulatedDocument = "application/pdf"
    dataset.EncapsulatedDocument = pdf + bytes(len(pdf) % 2)
    dataset.EncapsulatedDocumentLength = len(pdf)
    return dataset


def _create_instance(sop_class_uid: str) -> Dataset:
    now = datetime.now()
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SpecificCharacterSet = "ISO_IR 192"
    dataset.SOPClassUID = sop_class_uid
    dataset.SOPInstanceUID = uid.generate_uid(None)
    dataset.ContentDate = _encode_date(now)
    dataset.ContentTime = f"{now:%H%M%S}"
    dataset.Manufacturer = "octviewer"
    dataset.SoftwareVersions = __version__
    dataset.ConversionType = "WSD"
    return dataset


def _build_study_attributes(volume: Volume) -> dict[str, str]:
    """The patient and study attributes by keyword."""
    patient = volume.patient
    names = (
        _encode_text(name).replace("^", " ") for name in (patient.family_name, patient.given_name)
    )
    attributes = dict.fromkeys(
        ("StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"), ""
    )
    attributes |= {
        "PatientName": _encode_text("^".join(names).replace("=", " ")),
        "PatientID": _encode_text(patient.id),
        "PatientBirthDate": _encode_date(patient.born),
        "PatientSex": patient.sex,
        "StudyInstanceUID": volume.study_uid or uid.generate_uid(None),
        "StudyDate": _encode_date(volume.acquisition_date),
    }
    if volume.study_uid:
        source = DicomFile(volume.path).header
        attributes |= {key: text for key in _STUDY_KEYWORDS if (text := get_text(source, key))}
    return attributes


def _encode_date(value: date | None) -> str:
    return f"{value:%Y%m%d}" if value else ""


def _encode_text(text: str) -> str:
    """One DICOM value: printable, within the length limit, and without the `\\` delimiter."""
    printable = "".join(char if char.isprintable() and char != "\\" else " " for char in text)
    return printable.encode()[:_MAX_VALUE_BYTES].decode(errors="ignore")
