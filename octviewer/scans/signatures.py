"""Identification of a file's format from its content."""

import re
import zlib
from contextlib import suppress
from enum import StrEnum
from pathlib import Path


class Format(StrEnum):
    """The values appear in the output of `info`."""

    JPEG = "JPEG"
    PNG = "PNG"
    BMP = "BMP"
    WEBP = "WEBP"
    TIFF = "TIFF"
    HEYEX_XML = "HEYEX XML"
    VOL = "Heidelberg .vol"
    DICOM = "DICOM"
    E2E = "Heidelberg .e2e"
    FDA = "Topcon .fda"
    FDS = "Topcon .fds"
    IMG = "Zeiss .img"
    HDF5 = "HDF5"
    NPY = "NumPy .npy"
    NIFTI = "NIfTI"
    METAIMAGE = "MetaImage"
    NRRD = "NRRD"
    MATLAB = "MATLAB"
    AVI = "AVI"
    MP4 = "MP4"
    STACK = "folder of slices"


IMAGE_FORMATS = {Format.JPEG, Format.PNG, Format.BMP, Format.WEBP, Format.TIFF}
GZIP_MAGIC = b"\x1f\x8b"

_SIGNATURES = {
    # First, since a DICOM preamble may be another format's header.
    Format.DICOM: rb".{128}DICM|(DICM|\x02\0|\x08\0|\0\x08).*1\.2\.840\.10008\.",
    Format.JPEG: rb"\xff\xd8\xff",
    Format.PNG: rb"\x89PNG\r\n",
    Format.BMP: rb"BM.{12}[\x0c-\x7c]\0\0\0",
    Format.WEBP: rb"RIFF....WEBP",
    Format.TIFF: rb"II[*+]\0|MM\0[*+]",
    Format.VOL: rb"HSF-OCT",
    Format.E2E: rb"CMDb|E2EMultipleVolumeFile",
    Format.FDA: rb"FOCTF[DA]A",
    Format.FDS: rb"FOCTF[DA]S",
    Format.HDF5: rb"\x89HDF\r\n\x1a\n",
    Format.NPY: rb"\x93NUMPY",
    Format.NIFTI: rb"(\x5c\x01\0\0|\0\0\x01\x5c).{340}n[+i]1\0|.{4}n[+i]2\0\r\n",
    Format.METAIMAGE: rb"(\xef\xbb\xbf)?(\w+ *=[^\n]*\n\s*)*DimSize *=",
    Format.NRRD: rb"NRRD000\d",
    Format.MATLAB: rb"MATLAB (5\.0|7\.3) MAT-file",
    Format.AVI: rb"RIFF....AVI ",
    Format.MP4: rb"....ftyp(iso|mp4|avc|qt|M4V|MSNV|dash)",
}
_HEYEX_ROOT = re.compile(
    rb"\s*(<[?!].*)?(<HEDX|<(BODY|Patient|Study|Series)[\s>].*"
    rb"<(ImageType|Laterality|NumImages|Modality|StudyDate|SWVersion)>)",
    re.DOTALL,
)
_HEADER_SIZE = 2048
_EXTENSIONS = {
    ".avi": Format.AVI,
    ".dcm": Format.DICOM,
    ".e2e": Format.E2E,
    ".fda": Format.FDA,
    ".fds": Format.FDS,
    ".h5": Format.HDF5,
    ".mat": Format.MATLAB,
    ".mha": Format.METAIMAGE,
    ".mhd": Format.METAIMAGE,
    ".mp4": Format.MP4,
    ".nhdr": Format.NRRD,
    ".nii": Format.NIFTI,
    ".nii.gz": Format.NIFTI,
    ".npy": Format.NPY,
    ".nrrd": Format.NRRD,
    ".vol": Format.VOL,
}
_UNSUPPORTED_EXTENSIONS = {".oct": "Bioptigen, Optovue or Thorlabs .oct", ".sdb": "Heidelberg .sdb"}
SCAN_EXTENSIONS = (*_EXTENSIONS, *_UNSUPPORTED_EXTENSIONS)


def identify_format(path: Path) -> Format | None:
    """Match the start of the file. Zeiss .img has no header, and is matched by extension."""
    with path.open("rb") as file:
        header = file.read(_HEADER_SIZE)
    if header.startswith(GZIP_MAGIC):
        with suppress(zlib.error):
            inflated = zlib.decompressobj(wbits=31).decompress(header, _HEADER_SIZE)
            if re.match(_SIGNATURES[Format.NIFTI], inflated, re.DOTALL):
                return Format.NIFTI
    for format, signature in _SIGNATURES.items():
        if re.match(signature, header, re.DOTALL):
            return format
    # Removing null bytes and the byte order mark makes UTF-16 markup comparable.
    if _HEYEX_ROOT.match(header.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff")):
        return Format.HEYEX_XML
    return Format.IMG if path.suffix.lower() == ".img" else None


def describe_unrecognized(path: Path) -> str:
    """Return the error message for a file that matches no signature."""
    if description := _UNSUPPORTED_EXTENSIONS.get(path.suffix.lower()):
        return f"{description} files are not supported: export the scan as DICOM or as images"
    for extension, format in _EXTENSIONS.items():
        if path.name.lower().endswith(extension):
            return f"corrupt, or not {format} despite its extension: its header is not recognized"
    return "not a JPEG, PNG, BMP, WebP or TIFF image, or a supported scan format"
