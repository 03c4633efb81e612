from msgspec.structs import replace
from PySide6.QtCore import Qt

from octviewer.classification.bundle import ClassifierBundle
from tests.support.fake_engine import FakeEngine
from tests.support.window import CONTROL, list_item_stems, press_keys


def test_second_opinion_disagreement_is_marked_and_filterable(window, monkeypatch):
    bundle = window.session.bundle
    labels = bundle.card.labels
    swapped_names = tuple({"DME": "CSR", "CSR": "DME"}.get(name, name) for name in labels.names)
    card = replace(bundle.card, labels=replace(labels, names=swapped_names))
    disagreeing_bundle = ClassifierBundle(bundle.directory, card)
    monkeypatch.setattr(
        "octviewer.gui.review.session.load_second_opinion_bundle", lambda _: disagreeing_bundle
    )
    run = FakeEngine.run

    def run_with_primary_label_order(engine, *args, **kwargs):
        engine._card = bundle.card
        return run(engine, *args, **kwargs)

    monkeypatch.setattr(FakeEngine, "run", run_with_primary_label_order)
    label = window.review.findings.second_opinion_label
    press_keys(window, "d", modifier=CONTROL)
    assert label.text() == "Second opinion: ≠ CSR"
    press_keys(window, Qt.Key.Key_Down)
    assert label.text() == "Second opinion: ✓ DRUSEN"
    window.review.worklist.status.setCurrentText("Models disagree")
    assert list_item_stems(window) == ["oedema"]

    press_keys(window, "d", modifier=CONTROL)
    assert [item.is_disputed for item in window.review.worklist.model.items] == [False] * 4
    assert label.text() == ""
