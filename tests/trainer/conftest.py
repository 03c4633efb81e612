import pytest

from octviewer.cli.main import main
from tests.support.toy_training import write_dataset, write_recipe


@pytest.fixture
def data(tmp_path, synthetic_bscans):
    return write_dataset(tmp_path / "data", synthetic_bscans)


@pytest.fixture
def arguments(tmp_path, data):
    """Return a builder of `octviewer train` arguments, for a run in `tmp_path`."""

    def build_argv(run_name, *settings, network="physiospeck"):
        recipe = write_recipe(tmp_path, network)
        argv = ["train", "--data", data, "--recipe", recipe, "--out", tmp_path / run_name]
        return [*map(str, argv), *(s if s[0] == "-" else f"--set={s}" for s in settings)]

    return build_argv


@pytest.fixture
def train(arguments):
    return lambda *argv, **options: main(arguments(*argv, **options))


@pytest.fixture
def no_export(monkeypatch):
    """Exporting takes most of a toy run's time, and the checkpoint does not need it."""
    monkeypatch.setattr("trainer.training.run.write_bundle", lambda *_: None)
    monkeypatch.setattr("trainer.training.run._record_results", lambda *_: None)
