import pytest
from PySide6.QtCore import Qt

from octviewer.gui.widgets.parameter_form import ParameterForm
from tests.core.test_parameters import SCHEMA, Large, Settings

SETTINGS = Settings(network=Large())


@pytest.fixture
def form(qtbot):
    parameters = [p for p in SCHEMA.list_active(SETTINGS) if p.key != "credits"]
    form = ParameterForm({"All": parameters}, expanded=["All"])
    form.show_values(SETTINGS)
    qtbot.addWidget(form)
    form.show()
    return form


@pytest.fixture
def edits(form):
    values = {}
    form.value_edited.connect(lambda key, value, _: values.update({key: value}))
    return values


def enter_text(qtbot, field, text):
    field.selectAll()
    qtbot.keyClicks(field, text)
    qtbot.keyClick(field, Qt.Key.Key_Return)


def test_form_each_editor_emits_typed_value(form, edits, qtbot):
    qtbot.keyClick(form.rows["drop_rate"].slider, Qt.Key.Key_End)
    qtbot.keyClick(form.rows["cache"].checkbox, Qt.Key.Key_Space)
    qtbot.keyClicks(form.rows["network.stride"].box, "4")
    enter_text(qtbot, form.rows["step"].field, "3e-4")
    assert edits == {"drop_rate": 1, "cache": False, "network.stride": 4, "step": 3e-4}


def test_form_invalid_text_is_rejected_and_reverted(form, edits, qtbot):
    row = form.rows["step"]
    with qtbot.waitSignal(form.value_rejected):
        enter_text(qtbot, row.field, "0")
    assert row.error_label.isVisible()
    assert row.field.text() == "0.0001"
    assert not edits


def test_form_suggestions_allow_selection_and_free_text(form, edits, qtbot):
    row = form.rows["teacher"]
    form.set_suggestions("teacher", ["first", "second"])
    assert row.field.text() == ""
    qtbot.keyClick(row.box, Qt.Key.Key_Down)
    assert edits == {"teacher": "first"}
    row.field.selectAll()
    qtbot.keyClicks(row.box, "third")
    qtbot.keyClick(row.box, Qt.Key.Key_Return)
    form.set_suggestions("teacher", ["second"])
    assert edits == {"teacher": "third"}
    assert row.field.text() == "third"
