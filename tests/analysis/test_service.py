import os
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from unittest.mock import Mock

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

from octviewer.analysis.service import AnalysisService, create_service, read_bscan_result
from octviewer.classification.bundle import ClassifierBundle
from octviewer.classification.card import Calibration
from octviewer.classification.classifier import Classifier
from octviewer.classification.results import BScanId
from octviewer.physics.intensity_model import IntensityModel
from octviewer.scans.discovery import find_scans
from octviewer.segmentation.bundle import SegmentationBundle, Thresholds
from octviewer.storage.prediction_cache import PredictionCache
from tests.support.fake_engine import (
    FakeEngine,
    create_fake_classifier,
    create_fake_segmenter,
    create_fake_service,
)
from tests.support.synthetic_images import HEIGHT, WIDTH, draw_fundus

TIMEOUT_S = 30


@pytest.fixture
def fake_classifier():
    return create_fake_classifier()


def analyze_cached(classifier, directory, **options):
    service = AnalysisService(classifier, PredictionCache(), create_fake_segmenter())
    return list(service.analyze_files(find_scans([directory]), **options))


def get_outcome(result):
    return result.prediction.label if result.prediction else result.status


@pytest.mark.parametrize("batch_size", [1, 3, 32])
def test_analyze_files_mixed_directory_keeps_order(
    fake_classifier, scan_directory, synthetic_bscans, batch_size
):
    first, *others = map(Image.fromarray, synthetic_bscans.values())
    first.save(scan_directory / "all.tif", save_all=True, append_images=others)
    Image.fromarray(draw_fundus(400)).save(scan_directory / "fundus.png")
    fake_classifier.engine.batch_size = batch_size
    results = analyze_cached(fake_classifier, scan_directory)
    assert [(r.bscan_id.path.stem, r.bscan_id.frame, get_outcome(r)) for r in results] == [
        ("all", 0, "NORMAL"),
        ("all", 1, "DRUSEN"),
        ("all", 2, "DME"),
        ("drusen", 0, "DRUSEN"),
        ("empty", 0, "error"),
        ("fundus", 0, "not_oct"),
        ("healthy", 0, "NORMAL"),
        ("oedema", 0, "DME"),
    ]
    assert max(map(len, fake_classifier.engine.batches)) == min(batch_size, 7)
    assert results == [result.drop_details() for result in results]


def test_analyze_files_cached_directory_loads_no_engine(classifier, scan_directory):
    first = analyze_cached(classifier, scan_directory, heatmaps=True)
    unloaded = Classifier(classifier.bundle, "auto")
    second = analyze_cached(unloaded, scan_directory, heatmaps=True)
    assert not unloaded.is_loaded
    assert [r.drop_details() for r in first] == [r.drop_details() for r in second]
    np.testing.assert_array_equal(first[0].maps["heatmap"], second[0].maps["heatmap"])


def test_analyze_files_outputs_of_cached_files_are_computed(fake_classifier, scan_directory):
    analyze_cached(fake_classifier, scan_directory)
    results = analyze_cached(fake_classifier, scan_directory, outputs=["features"])
    assert [list(result.outputs) for result in results if result.prediction] == [["features"]] * 3


@pytest.mark.parametrize("max_untiled_pixels", [0, 10**7])
def test_analyze_files_physics_maps_of_cached_files_need_no_inference(
    fake_classifier, scan_directory, monkeypatch, max_untiled_pixels
):
    monkeypatch.setattr("octviewer.analysis.service.MAX_UNTILED_PIXELS", max_untiled_pixels)
    analyze_cached(fake_classifier, scan_directory)
    result, *_ = analyze_cached(fake_classifier, scan_directory, intensity_model=IntensityModel())
    assert result.maps["speckle"].shape == result.maps["attenuation"].shape == (HEIGHT, WIDTH)
    assert result.bscan is None
    assert len(fake_classifier.engine.batches) == 3


def test_analyze_files_replaced_file_with_same_size_and_mtime_is_reanalyzed(
    fake_classifier, tmp_path, synthetic_bscans
):
    for name, label in [("healthy", "NORMAL"), ("oedema", "DME")]:
        Image.fromarray(synthetic_bscans[name]).save(tmp_path / "a.bmp")
        os.utime(tmp_path / "a.bmp", (0, 0))
        assert analyze_cached(fake_classifier, tmp_path)[0].prediction.label == label


def test_analyze_files_cache_contains_no_file_name(
    fake_classifier, scan_directory, cache_directory
):
    analyze_cached(fake_classifier, scan_directory)
    stored = b"".join(path.read_bytes() for path in cache_directory.iterdir())
    assert b"DRUSEN" in stored
    assert b"oedema" not in stored


def test_analyze_files_other_model_misses_cache(fake_classifier, scan_directory):
    analyze_cached(fake_classifier, scan_directory)
    calibration = Calibration(unsure_below=1, healthy_unsure_below=1)
    card = replace(fake_classifier.card, calibration=calibration)
    other = create_fake_classifier(ClassifierBundle(fake_classifier.bundle.directory, card))
    statuses = {result.status for result in analyze_cached(other, scan_directory)}
    assert statuses == {"unsure", "error"}


@pytest.mark.parametrize("used_device", ["cpu", "cuda"])
def test_analyze_files_auto_device_is_cached_under_device_used(
    classifier, scan_directory, monkeypatch, used_device
):
    def count_inferences(requested_device, device):
        engine = FakeEngine(classifier.bundle)
        engine.device = device
        analyze_cached(
            Classifier(classifier.bundle, requested_device, engine=engine), scan_directory
        )
        return len(engine.batches)

    monkeypatch.setattr("octviewer.inference.devices.find_gpu", lambda: "cuda")
    assert count_inferences("auto", used_device) == 3
    assert count_inferences("auto", used_device) == 0
    for device in ("cpu", "cuda"):
        assert count_inferences(device, device) == (0 if device == used_device else 3)


def test_analyze_files_interrupted_run_resumes_from_cache(
    fake_classifier, tmp_path, synthetic_bscans
):
    file_count = 60  # more than the pipeline reads ahead
    Image.fromarray(synthetic_bscans["healthy"][::4, ::4]).save(tmp_path / "0.png")
    for index in range(1, file_count):
        os.link(tmp_path / "0.png", tmp_path / f"{index}.png")
    batches = fake_classifier.engine.batches
    run = AnalysisService(fake_classifier, PredictionCache()).analyze_files(find_scans([tmp_path]))
    next(run)
    run.close()
    assert 0 < len(batches) < file_count
    assert len(analyze_cached(fake_classifier, tmp_path)) == file_count
    assert len(batches) == file_count


def test_analyze_bscan_then_analyze_files_infers_it_once(fake_classifier, scan_directory):
    service = AnalysisService(fake_classifier, PredictionCache(), create_fake_segmenter())
    selected = service.analyze_bscan(BScanId(scan_directory / "drusen.png"))
    assert selected.bscan.shape == selected.transform.image_shape
    assert "edge" in selected.outputs
    assert analyze_cached(fake_classifier, scan_directory)[0] == selected.drop_details()
    assert len(fake_classifier.engine.batches) == 3


def test_analyze_bscan_in_progress_pauses_batches(fake_classifier, scan_directory, monkeypatch):
    service = AnalysisService(fake_classifier)
    inference_started, batch_paused = Event(), Event()
    run, wait = fake_classifier.engine.run, service._priority_changed.wait

    def run_after_pause(*arguments):
        if not inference_started.is_set():
            inference_started.set()
            assert batch_paused.wait(TIMEOUT_S)
            assert fake_classifier.engine.batches == []
        return run(*arguments)

    def signal_and_wait(timeout):
        batch_paused.set()
        return wait(timeout)

    monkeypatch.setattr(fake_classifier.engine, "run", run_after_pause)
    monkeypatch.setattr(service._priority_changed, "wait", signal_and_wait)
    with ThreadPoolExecutor(1) as executor:
        selected = executor.submit(service.analyze_bscan, BScanId(scan_directory / "oedema.png"))
        assert inference_started.wait(TIMEOUT_S)
        assert len(list(service.analyze_files(find_scans([scan_directory])))) == 4
        assert selected.result().prediction.label == "DME"


@pytest.mark.parametrize(
    ("name", "frame", "status"),
    [("healthy.png", 0, "pending"), ("healthy.png", 1, "error"), ("empty.jpg", 0, "error")],
)
def test_read_bscan_result_has_pixels_unless_error(scan_directory, name, frame, status):
    result = read_bscan_result(BScanId(scan_directory / name, frame))
    assert (result.status, result.bscan_index) == (status, frame)
    assert (result.bscan is None) == (status == "error")


def test_classifier_label_mask_renormalizes_probabilities(fake_classifier, scan_directory):
    bundle = fake_classifier.bundle
    mask = np.isin(bundle.card.labels.names, ["NORMAL", "CNV"])
    masked = Classifier(bundle, "cpu", engine=FakeEngine(bundle), label_mask=mask)
    analyze_cached(fake_classifier, scan_directory)
    probabilities = np.array(analyze_cached(masked, scan_directory)[0].prediction.probabilities)
    np.testing.assert_allclose(probabilities, mask / 2)


@pytest.fixture
def service():
    return create_fake_service(PredictionCache())


def test_analyze_files_only_predicted_bscans_are_segmented(service, scan_directory):
    Image.fromarray(draw_fundus(400)).save(scan_directory / "fundus.png")
    results = service.analyze_files(find_scans([scan_directory]))
    has_fluid = {r.bscan_id.path.stem: r.fluid and r.fluid.irf >= 1 for r in results}
    expected = {"drusen": False, "empty": None, "fundus": None, "healthy": False, "oedema": True}
    assert has_fluid == expected
    assert len(service.segmenter.engine.batches) == 3


def test_analyze_files_gpu_batch_size_segments_one_batch(service, scan_directory):
    service.classifier.engine.batch_size = 32
    list(service.analyze_files(find_scans([scan_directory])))
    assert [len(batch) for batch in service.segmenter.engine.batches] == [3]


def test_analyze_files_second_pass_segments_without_classifying_again(service, scan_directory):
    paths = [scan_directory / "oedema.png"]
    [first] = service.analyze_files(paths, segment=False)
    assert first.is_segmentation_pending
    assert service.segmenter.engine.batches == []
    [second] = service.analyze_files(paths)
    assert replace(second, fluid=None) == first != second
    assert len(service.classifier.engine.batches) == 1


def test_analyze_files_cached_segmentation_is_identical_and_loads_no_engine(
    service, scan_directory
):
    paths = [scan_directory / "oedema.png"]
    computed = service.analyze_bscan(BScanId(paths[0]))
    unloaded = create_service(device="cpu")
    [cached] = unloaded.analyze_files(paths, keep_segmentation=True)
    assert not unloaded.segmenter.is_loaded
    assert not unloaded.classifier.is_loaded
    assert cached.fluid == computed.fluid
    assert cached.segmentation.lesions.any()
    np.testing.assert_array_equal(cached.segmentation.lesions, computed.segmentation.lesions)
    np.testing.assert_equal(
        cached.segmentation.boundaries.rows, computed.segmentation.boundaries.rows
    )


def test_analyze_files_other_segmentation_model_misses_only_its_cache(service, scan_directory):
    paths = [scan_directory / "oedema.png"]
    [first] = service.analyze_files(paths)
    bundle = service.segmenter.bundle
    card = replace(bundle.card, thresholds=Thresholds(clear_irf_fraction=1))
    segmenter = create_fake_segmenter(SegmentationBundle(bundle.directory, card))
    other = AnalysisService(service.classifier, PredictionCache(), segmenter)
    [second] = other.analyze_files(paths)
    assert second.fluid.irf < 1 < first.fluid.irf
    assert len(service.classifier.engine.batches) == 1


def test_analyze_files_concurrent_runs_infer_each_bscan_once(service, scan_directory, monkeypatch):
    second_run_blocked = Event()
    condition = service._bscan_lock._released
    run, wait = service.classifier.engine.run, condition.wait

    def run_after_second_blocks(*arguments):
        assert second_run_blocked.wait(TIMEOUT_S)
        return run(*arguments)

    def signal_and_wait(timeout):
        second_run_blocked.set()
        return wait(timeout)

    monkeypatch.setattr(service.classifier.engine, "run", run_after_second_blocks)
    monkeypatch.setattr(condition, "wait", signal_and_wait)
    with ThreadPoolExecutor(2) as executor:
        runs = [service.analyze_files([scan_directory / "oedema.png"]) for _ in range(2)]
        first, second = executor.map(list, runs)
    assert first == second
    assert len(service.classifier.engine.batches) == len(service.segmenter.engine.batches) == 1


def test_analyze_files_segmentation_during_cpu_fallback_is_not_cached(
    service, scan_directory, monkeypatch
):
    engine = service.segmenter.engine
    run = engine.run

    def run_with_fallback(batch):
        engine.device = "cpu"
        return run(batch)

    engine.device = "cuda"
    monkeypatch.setattr(engine, "run", run_with_fallback)
    store_segmentation = Mock()
    monkeypatch.setattr(PredictionCache, "store_segmentation", store_segmentation)
    [result] = service.analyze_files([scan_directory / "oedema.png"])
    assert result.fluid is not None
    store_segmentation.assert_not_called()
