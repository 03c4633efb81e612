"""`octviewer report`."""

from argparse import Namespace

from tqdm import tqdm

from octviewer.analysis.service import create_service
from octviewer.core.output import check_output_file, prepare_directory
from octviewer.export.reports import write_reports
from octviewer.presentation.deidentification import deidentify, keep_identifiers
from octviewer.presentation.worklist import Worklist, WorklistQuery
from octviewer.scans.discovery import find_input_scans
from octviewer.storage.annotation_store import AnnotationStore


def run_report(options: Namespace) -> None:
    service = create_service(options.model, options.segmentation_model, options.device)
    paths = find_input_scans(options.paths, stack=options.stack)
    check_output_file(options.out, "report", inputs=paths)
    if options.dicom:
        prepare_directory(options.dicom)
    worklist = Worklist(service.labels, options.paths)
    worklist.record_annotations(AnnotationStore().load())
    worklist.add_files(paths)
    for result in service.analyze_files(tqdm(paths, "Analyzing", unit="file", disable=None)):
        worklist.record_result(result)
    items = worklist.select_items(WorklistQuery())
    with tqdm(desc="Writing", total=len(items), unit="volume", disable=None) as progress_bar:
        write_reports(
            items,
            service,
            deidentify if options.anonymous else keep_identifiers,
            pdf_path=options.out,
            dicom_directory=options.dicom,
            on_progress=lambda _: progress_bar.update(),
        )
    print(f"{len(items)} volume{'' if len(items) == 1 else 's'}: {options.out}")
