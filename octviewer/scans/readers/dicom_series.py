"""Grouping of the DICOM files in a directory into volumes and their fundus images."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import Event

from octviewer.scans.directories import get_file_signature, identify_entries, list_visible_entries
from octviewer.scans.errors import ScanError, wrap_read_errors
from octviewer.scans.pixels import MAX_FRAMES
from octviewer.scans.readers.dicom_file import DicomFile, get_text, get_value
from octviewer.scans.readers.dicom_geometry import get_fundus_uid, get_laterality, is_circle
from octviewer.scans.signatures import Format


@dataclass(frozen=True)
class DicomInstance:
    """The attributes that relate a file to others. Small enough to cache for a whole directory."""

    path: Path
    uid: str
    series_uid: str
    number: int | None
    series_key: int | None
    """Equal for the single-frame files of one series, eye and image size."""
    is_circle: bool
    fundus_uid: str
    is_ignored: bool
    """Whether the file is a document or an image that octviewer exported."""

    @classmethod
    def from_file(cls, file: DicomFile) -> "DicomInstance":
        header = file.header
        series_uid = get_text(header, "SeriesInstanceUID")
        number = get_value(header, "InstanceNumber")
        series_key = None
        if file.is_tomography and file.frame_count == 1 and series_uid:
            subject = get_text(header, "PatientID"), get_laterality(file)
            series_key = hash((series_uid, subject, file.shape))
        is_export = file.manufacturer == "octviewer" and "Secondary Capture" in file.sop_class.name
        return cls(
            path=file.path,
            uid=get_text(header, "SOPInstanceUID"),
            series_uid=series_uid,
            number=int(number) if isinstance(number, int) else None,
            series_key=series_key,
            is_circle=series_key is not None and is_circle((file, 0)),
            fundus_uid=get_fundus_uid(file) if file.is_tomography else "",
            is_ignored=is_export or file.is_document,
        )


class DicomDirectory:
    def __init__(self, paths: list[Path], cancel_event: Event | None = None) -> None:
        self.instances: dict[Path, DicomInstance] = {}
        for path in paths:
            if cancel_event and cancel_event.is_set():
                break
            with suppress(ScanError), wrap_read_errors(Format.DICOM):  # reported when it is opened
                self.instances[path] = _read_instance(path, get_file_signature(path))
        self._by_uid = {item.uid: item for item in self.instances.values() if item.uid}
        self._by_series: dict[int | None, list[DicomInstance]] = defaultdict(list)
        for instance in self.instances.values():
            if instance.series_key is not None:
                self._by_series[instance.series_key].append(instance)

    def find_fundus_path(self, instance: DicomInstance) -> Path | None:
        fundus = self._by_uid.get(instance.fundus_uid)
        is_fundus = fundus and fundus.series_key is None and not fundus.fundus_uid
        return fundus.path if fundus and is_fundus else None

    def list_volume_instances(self, instance: DicomInstance) -> list[DicomInstance]:
        """The circles of a series form one volume, and its lines another."""
        members = self.list_series_instances(instance)
        return [member for member in members if member.is_circle == instance.is_circle]

    def list_series_instances(self, instance: DicomInstance) -> list[DicomInstance]:
        """Return the files of `instance`'s series by InstanceNumber, without duplicates."""
        distinct: dict[object, DicomInstance] = {}
        for member in self._by_series.get(instance.series_key, [instance]):
            distinct.setdefault((member.uid or member.path, member.number), member)
        return sorted(distinct.values(), key=lambda member: member.number or 0)

    def list_missing_numbers(self, instances: list[DicomInstance]) -> list[int]:
        """Return the gaps in InstanceNumber, if it counts in ones: the standard allows any step."""
        numbers = {instance.number for instance in instances if instance.number is not None}
        if not any(number + 1 in numbers for number in numbers):
            return []
        expected = range(min(numbers), max(numbers))
        series_uid = instances[0].series_uid
        used = {item.number for item in self.instances.values() if item.series_uid == series_uid}
        return [n for n in expected if n not in used] if len(expected) < MAX_FRAMES else []

    def list_members(self) -> set[Path]:
        """Return the fundus images, and every file of a multi-file volume except its first."""
        members = set(filter(None, map(self.find_fundus_path, self.instances.values())))
        for instances in self._by_series.values():
            ordered = self.list_series_instances(instances[0])
            first_paths = {member.is_circle: member.path for member in reversed(ordered)}
            members |= {instance.path for instance in instances} - {*first_paths.values()}
        return members


def index_parent_directory(instance: DicomInstance) -> DicomDirectory:
    """Cached, since opening any file of a directory needs the headers of all the others."""
    parent = instance.path.parent
    try:
        directory = _index_directory(parent, get_file_signature(parent))
        # Overwriting a file does not change its directory's signature.
        if directory.instances.get(instance.path, instance) != instance:
            _index_directory.cache_clear()
            directory = _index_directory(parent, get_file_signature(parent))
    except OSError:  # a readable file in a directory that cannot be listed
        return DicomDirectory([])
    return directory


@lru_cache(maxsize=2 * MAX_FRAMES)
def _read_instance(path: Path, _signature: object) -> DicomInstance:
    """Cached, since a directory is indexed for discovery, for opening, and after each change."""
    return DicomInstance.from_file(DicomFile(path))


@lru_cache(maxsize=8)
def _index_directory(directory: Path, _signature: object) -> DicomDirectory:
    formats = identify_entries(directory, list_visible_entries(directory))
    return DicomDirectory([path for path, format in formats.items() if format == Format.DICOM])
