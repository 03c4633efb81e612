"""One DICOM file: its header, and on-demand decoding of its frames."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, config, dcmread, encaps, uid
from pydicom.filereader import read_dataset, read_preamble
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import as_pixel_options

from octviewer.scans.errors import NoScansError, ScanError
from octviewer.scans.pixels import build_bscan, check_frame_count, check_image_size
from octviewer.scans.readers.binary import BoundedFile, read_bytes
from octviewer.scans.readers.codestreams import decode_codestream, is_codestream
from octviewer.scans.volume import BScan

_ZEISS_MESSAGE = (
    "Zeiss scrambles the pixels in its DICOM files, so that only its own software reads them: "
    "export the scan as .img, or as images"
)
_NO_PIXELS_MESSAGE = "truncated or corrupt DICOM: it has no pixel data"
_PIXEL_DATA_TAG = (0x7FE0, 0x0010)
_ITEM_HEADER_SIZE = 8
_IMPLIED_SYNTAXES = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


def get_value(dataset: Dataset | None, *keywords: str) -> Any:
    """Follow `keywords` through the first item of each sequence. None if absent or invalid."""
    value: Any = [dataset]
    try:
        for keyword in keywords:
            value = value[0][keyword].value
    except Exception:  # values are decoded lazily, and a corrupt one can raise any exception
        return None
    return None if value in ("", []) else value


def get_text(dataset: Dataset | None, *keywords: str) -> str:
    return str(get_value(dataset, *keywords) or "").partition("\0")[0].strip()


class DicomFile:
    def __init__(self, path: Path) -> None:
        # pydicom's validation warnings quote the value, which may be the patient's name.
        config.settings.reading_validation_mode = config.IGNORE
        self.path = path
        with BoundedFile(path) as file, _redact_errors():
            read_preamble(file, force=True)
            meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
            self.syntax = uid.UID(get_text(meta, "TransferSyntaxUID"))
            if self.syntax == uid.DeflatedExplicitVRLittleEndian:  # pydicom would inflate it all
                raise ScanError("deflated DICOM is not supported: convert it with dcmconv +te")
            file.seek(0)
            self.header = dcmread(file, stop_before_pixels=True, force=True)
            self._pixel_element_offset = file.tell()
            self.frame_count = int(get_value(self.header, "NumberOfFrames") or 1)
            rows, columns = (int(get_value(self.header, tag) or 0) for tag in ("Rows", "Columns"))
        if not meta:
            is_implicit, is_little_endian = self.header.original_encoding
            self.syntax = _IMPLIED_SYNTAXES[bool(is_implicit), bool(is_little_endian)]
        self.shape = rows, columns
        self.sop_class = uid.UID(
            get_text(self.header, "SOPClassUID") or get_text(meta, "MediaStorageSOPClassUID")
        )
        self.manufacturer = get_text(self.header, "Manufacturer")

    @property
    def is_tomography(self) -> bool:
        """Decided by the SOP class if it is standard, since a screenshot has the same modality."""
        if self.sop_class.type == "SOP Class":
            return self.sop_class == uid.OphthalmicTomographyImageStorage
        return get_text(self.header, "Modality") == "OPT"

    @property
    def is_document(self) -> bool:
        """Whether the SOP class has no pixel data, as for a DICOMDIR or a report."""
        is_standard = self.sop_class.type == "SOP Class" and not self._is_zeiss_raw_data
        return is_standard and "Image" not in self.sop_class.name and not any(self.shape)

    def check_pixel_data(self) -> None:
        """Raise ScanError unless all `frame_count` frames are present in a supported encoding."""
        if self.sop_class == uid.MediaStorageDirectoryStorage:
            raise NoScansError("a DICOMDIR, which only lists other files: open its directory")
        if self.is_document:
            raise NoScansError(f"DICOM without images: {self.sop_class.name}")
        if self._is_zeiss_raw_data:
            raise ScanError(_ZEISS_MESSAGE)
        with BoundedFile(self.path) as file:
            length = self._seek_pixel_data(file)
            check_image_size(self.shape[1], self.shape[0])
            if self.syntax.is_encapsulated:
                count = len(self._frame_spans)
            elif length == 2**32 - 1:
                raise ScanError("compressed DICOM that does not specify its transfer syntax")
            else:
                count = min(length, file.size - file.tell()) // self._frame_size
        if count and self._may_be_scrambled and not is_codestream(self._read_encoded(0)):
            raise ScanError(_ZEISS_MESSAGE)
        if count != self.frame_count or count < 1:
            state = "truncated" if count < self.frame_count else "corrupt"
            raise ScanError(f"{state} DICOM: it contains {count} of its {self.frame_count} frames")
        check_frame_count(self.frame_count)

    def read_frame(self, index: int) -> BScan:
        photometric = get_text(self.header, "PhotometricInterpretation")
        try:
            samples = self._decode_frame(self._read_encoded(index))
        except Exception:
            if self._may_be_scrambled:
                raise ScanError(_ZEISS_MESSAGE) from None
            raise
        bit_depth = get_value(self.header, "BitsStored") or 8 * samples.itemsize
        if photometric == "PALETTE COLOR":
            return build_bscan(apply_color_lut(samples, self.header))
        if photometric == "MONOCHROME1":
            samples = ~samples if samples.dtype.kind == "i" else (2**bit_depth - 1) - samples
        return build_bscan(samples, bit_depth)

    @property
    def _may_be_scrambled(self) -> bool:
        return "zeiss" in self.manufacturer.lower() and self.syntax in uid.JPEG2000TransferSyntaxes

    @property
    def _is_zeiss_raw_data(self) -> bool:
        return "zeiss" in self.manufacturer.lower() and self.sop_class == uid.RawDataStorage

    @property
    def _frame_size(self) -> int:
        """The size of an uncompressed frame in bytes."""
        sample_count = get_value(self.header, "SamplesPerPixel")
        bit_depth = get_value(self.header, "BitsAllocated")
        if sample_count not in (1, 3) or bit_depth not in (8, 16, 32):
            raise ScanError("the DICOM image is not grayscale or color of 8, 16 or 32 bits")
        if get_text(self.header, "PhotometricInterpretation") == "YBR_FULL_422":
            sample_count = 2
        return self.shape[0] * self.shape[1] * sample_count * bit_depth // 8

    def _seek_pixel_data(self, file: BoundedFile) -> int:
        """Seek to the value of the Pixel Data element, and return its length field."""
        offset = self._pixel_element_offset
        if offset >= file.size:
            raise ScanError(_NO_PIXELS_MESSAGE)
        if not self.syntax.is_transfer_syntax or self.syntax in uid.MPEGTransferSyntaxes:
            raise ScanError("the DICOM transfer syntax is a video, private or unspecified one")
        byte_order = "<" if self.syntax.is_little_endian else ">"
        # Some writers omit the VR although their transfer syntax is explicit.
        has_vr = file.read_exactly(offset + 4, 4) in (b"OB\0\0", b"OW\0\0", b"UN\0\0")
        element = struct.Struct(byte_order + ("2H4xI" if has_vr else "2HI"))
        *tag, length = element.unpack(file.read_exactly(offset, element.size))
        if tuple(tag) != _PIXEL_DATA_TAG:
            raise ScanError(_NO_PIXELS_MESSAGE)
        return length

    @cached_property
    def _frame_spans(self) -> list[tuple[int, int]]:
        """The offset and length of each compressed frame's fragments.

        Without an offset table, pydicom rescans the file for each frame, and a missing end
        marker shifts all later frames by one.
        """
        with BoundedFile(self.path) as file:
            self._seek_pixel_data(file)
            offset_table = set(encaps.parse_basic_offsets(file))
            base = file.tell()

            def is_frame_start(offset: int) -> bool:
                file.seek(offset + _ITEM_HEADER_SIZE)
                if offset_table:
                    return offset - base in offset_table
                return is_codestream(file.read(16))

            fragment_count, starts = encaps.parse_fragments(file)
            if fragment_count != self.frame_count:
                starts[1:] = filter(is_frame_start, starts[1:])
            return [(start, end - start) for start, end in pairwise([*starts, file.size])]

    def _read_encoded(self, index: int) -> bytes:
        if self.syntax.is_encapsulated:
            fragments = read_bytes(self.path, *self._frame_spans[index])
            return b"".join(encaps.generate_fragments(fragments))
        with BoundedFile(self.path) as file:
            self._seek_pixel_data(file)
            return file.read_exactly(file.tell() + index * self._frame_size, self._frame_size)

    def _decode_frame(self, encoded: bytes) -> np.ndarray:
        if self.syntax == uid.RLELossless:
            if self._frame_size > 64 * len(encoded):  # two bytes encode at most 128
                raise ScanError("truncated image: its compressed data ends early")
            encoded = encaps.encapsulate([encoded])
        elif self.syntax.is_encapsulated:
            samples = decode_codestream(encoded, self.shape)
            if get_value(self.header, "PixelRepresentation") != 1 or samples.dtype.kind != "u":
                return samples
            # JPEG samples are unsigned, so extend the sign bit.
            unused_bits = 8 * samples.itemsize - self.header.BitsStored
            return (samples << unused_bits).view(f"i{samples.itemsize}") >> unused_bits
        options = as_pixel_options(self.header, number_of_frames=1)
        options.update(pixel_keyword="PixelData", pixel_vr="OB")
        options.pop("extended_offsets", None)
        return get_decoder(self.syntax).as_array(encoded, **options)[0]


@contextmanager
def _redact_errors() -> Iterator[None]:
    """Replace pydicom's error messages, which may quote patient identifiers."""
    try:
        yield
    except ScanError:
        raise
    except Exception:
        raise ScanError("truncated or corrupt DICOM: its header cannot be read") from None
