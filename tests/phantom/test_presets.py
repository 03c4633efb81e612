from pathlib import Path

import pytest

from octviewer.core.errors import InputError
from octviewer.core.resources import list_shipped
from octviewer.phantom.parameters import PARAMETERS, PhantomParameters, replace_parameters
from octviewer.phantom.presets import load_preset, parse_preset, save_preset
from octviewer.phantom.reference import format_reference_page
from octviewer.phantom.sampling import sample_eye


@pytest.mark.parametrize("name", list_shipped("preset"))
def test_save_preset_round_trips(name, tmp_path):
    eye = sample_eye(replace_parameters(load_preset(name), {"pathology": "MH"}), 4_000_000_000)
    save_preset(eye, tmp_path / "eye.toml")
    assert load_preset(tmp_path / "eye.toml") == eye


def test_default_parameters_are_in_range():
    assert (
        replace_parameters(
            PhantomParameters(),
            {
                key: parameter.get_value(PhantomParameters())
                for key, parameter in PARAMETERS.items()
            },
        )
        == PhantomParameters()
    )


def test_load_preset_with_bom_crlf_and_mixed_case_succeeds(tmp_path):
    text = 'base = "Paper"\r\npathology = "dme"\r\n[Layers.rpe]\r\nmu_s_per_mm = " 12 "\r\n'
    (tmp_path / "custom.toml").write_bytes(text.encode("utf-8-sig"))
    expected = replace_parameters(
        load_preset("paper"), {"pathology": "DME", "layers.RPE.mu_s_per_mm": 12}
    )
    assert load_preset(tmp_path / "custom.toml") == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("noise.snr_db = 500", "noise.snr_db is 500: the allowed range is 0 to 80 dB"),
        ("noise.snr_db = nan", "the allowed range is 0 to 80 dB"),
        ('noise.speckle = "0,5"', "decimal point"),
        ("scan.rows = 100.5", "expected an integer"),
        ("optics.specular = true", "0 to 1"),
        ('pathology = "glaucoma"', "choose from NORMAL, DRUSEN"),
        ("noise.snr = 3", "did you mean noise.snr_db"),
        ("index = 1.4", "did you mean layers.RNFL.index or"),
        ("format_version = 2", "this program reads 1"),
        ('base = "topcon"', "choose from calibration, cirrus"),
        ("noise.speckle = 0,5", "line 1"),
        ("# nothing", "no settings"),
    ],
)
def test_parse_preset_invalid_text_names_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_preset(text)


def test_reference_page_matches_declarations():
    page = Path(__file__).parents[2] / "docs" / "phantom-parameters.md"
    assert page.read_text(encoding="utf-8") == format_reference_page(load_preset())
