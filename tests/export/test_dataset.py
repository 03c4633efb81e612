import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from octviewer.classification.results import BScanId
from octviewer.core.errors import InputError
from octviewer.export.dataset import export_reviewed_dataset
from octviewer.storage.annotation_store import AnnotationStore
from octviewer.storage.annotations import Review
from tests.support.annotations import draw_name, save_annotations
from tests.support.synthetic_images import RPE_ROW
from tests.support.writers import SyntheticVolume, write_heyex_xml
from trainer.data.manifest import read_manifest


def export(directory, *volume_ids):
    store = AnnotationStore()
    return export_reviewed_dataset(volume_ids, store.load(), store, directory)


@pytest.fixture
def volume(synthetic_bscans):
    healthy = synthetic_bscans["healthy"]
    return SyntheticVolume(np.stack([np.roll(healthy, shift, 0) for shift in range(5)]))


@pytest.mark.parametrize("patient_id", ["TEST-1", ""])
def test_export_moved_visits_share_pseudonym_and_contain_no_name(tmp_path, volume, patient_id):
    volume = replace(volume, patient=replace(volume.patient, id=patient_id))
    path = write_heyex_xml(tmp_path / "Testname", volume, replace(volume, laterality="OS"))
    for frame, label in ((0, "CSR"), (5, "NORMAL")):
        save_annotations(path, Review(label, "DME", "model", 2), frame=frame)
    path = shutil.move(path.parent, tmp_path / "moved") / path.name
    directory = tmp_path / "dataset"
    assert export(directory, BScanId(path, 0), BScanId(path, 5)) == (2, 0)

    first, second = read_manifest(directory)
    assert (first.label, second.label) == ("CSR", "NORMAL")
    assert first.patient == second.patient != ""
    files = [*directory.iterdir(), AnnotationStore().path]
    content = b"".join(file.name.encode() + file.read_bytes() for file in files)
    assert not [text for text in (b"Testname", b"TEST-1") if text in content]
    with pytest.raises(InputError, match="not empty"):
        export(directory, BScanId(path))


def test_export_burned_in_name_is_masked_and_retina_is_unchanged(tmp_path, synthetic_bscans):
    image, text = draw_name(synthetic_bscans["drusen"], 90)
    Image.fromarray(image).save(path := tmp_path / "scan.png")
    save_annotations(path, Review("DRUSEN", "DRUSEN", "model", 0))
    export(tmp_path / "dataset", BScanId(path))
    [exported] = (np.asarray(Image.open(file)) for file in tmp_path.glob("dataset/*.png"))
    assert not exported[text].any()
    retina = np.s_[RPE_ROW - 60 : RPE_ROW - 10, 200:550]
    np.testing.assert_array_equal(exported[retina], image[retina])


def test_export_volume_changed_since_review_is_skipped(tmp_path, volume, synthetic_bscans):
    path = write_heyex_xml(tmp_path / "scans", volume)
    save_annotations(path, Review("NORMAL", "NORMAL", "model", 0))
    volume.bscans[0] = synthetic_bscans["oedema"]
    write_heyex_xml(tmp_path / "scans", volume)
    assert export(tmp_path / "dataset", BScanId(path)) == (0, 1)


def test_export_image_without_retina_is_skipped(tmp_path):
    letter, _ = draw_name(np.full((400, 500), 255, np.uint8), 100, intensity=0)
    Image.fromarray(letter).save(path := tmp_path / "letter.png")
    save_annotations(path, Review("OTHER", None, "model", 0))
    assert export(tmp_path / "dataset", BScanId(path), BScanId(tmp_path / "absent.png")) == (0, 2)
    assert [file.name for file in (tmp_path / "dataset").iterdir()] == ["labels.csv"]
