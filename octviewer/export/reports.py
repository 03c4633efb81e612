"""Writes the report of a list of volumes, as PDF and as DICOM."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from datetime import date
from functools import partial
from pathlib import Path

from reportlab.platypus import Flowable

from octviewer import __version__
from octviewer.analysis.service import AnalysisService
from octviewer.core.files import write_atomic
from octviewer.core.parallel import parallel_map
from octviewer.export.pdf_document import build_pdf
from octviewer.export.pdf_volume import build_volume_section
from octviewer.export.pdf_worklist import build_worklist_section
from octviewer.export.volume_report import build_report
from octviewer.presentation.deidentification import PrivacyFilter
from octviewer.presentation.formatting import DISCLAIMER, format_date
from octviewer.presentation.worklist import WorklistItem


def write_reports(
    items: Sequence[WorklistItem],
    service: AnalysisService,
    privacy_filter: PrivacyFilter,
    *,
    pdf_path: Path | None = None,
    dicom_directory: Path | None = None,
    on_progress: Callable[[int], object] = lambda _: None,
) -> None:
    """`on_progress` receives the number of volumes done, and may raise to cancel.

    `pdf_path` is written last, so a cancelled or failed run leaves it unchanged.
    """
    bundle = service.classifier.bundle
    origin = "" if bundle.is_shipped else " (locally trained)"
    model = f"Model {bundle.card.name}{origin}, version {bundle.compute_version()}"
    if service.segmenter:
        model += f" · segmentation {service.segmenter.bundle.compute_version()}"
    today = format_date(date.today())
    footer = f"{DISCLAIMER}\n{model} · octviewer {__version__} · written on {today}"

    def generate_sections() -> Generator[list[Flowable]]:
        has_worklist = len(items) > 1
        if has_worklist:
            yield build_worklist_section([privacy_filter(item) for item in items], service.labels)
        build = partial(build_report, service=service, privacy_filter=privacy_filter)
        with closing(parallel_map(build, items, max_workers=4)) as reports:
            for number, report in enumerate(reports, 1):
                if dicom_directory:
                    from octviewer.export.dicom import write_dicom_report  # slow to import

                    pdf = build_pdf([build_volume_section(report, service.labels)], footer)
                    write_dicom_report(report, pdf, model, dicom_directory)
                yield build_volume_section(report, service.labels, number if has_worklist else None)
                on_progress(number)

    with closing(generate_sections()) as sections:
        content = build_pdf(sections, footer)
    if pdf_path:
        write_atomic(pdf_path, content)
