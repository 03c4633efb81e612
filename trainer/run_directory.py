"""The directory of a training run, for any task."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from octviewer.core.errors import InputError
from octviewer.core.files import write_json
from octviewer.core.output import claim_output_directory
from trainer.progress import ProgressReporter
from trainer.recipe_files import RECIPE_FILENAME, AnyRecipe, load_any_recipe

CHECKPOINT_FILENAME = "checkpoint.pt"


@contextmanager
def open_run_directory(
    directory: Path, data: Path, recipe: AnyRecipe, reporter: ProgressReporter, *, resume: bool
) -> Iterator[None]:
    """Lock `directory` and store `recipe` in it.

    Raises rather than overwrite a run or a model, or resume a run with other settings.
    """
    stored = directory / RECIPE_FILENAME
    with claim_output_directory(directory, "train", inputs=[data]):
        is_started = (directory / CHECKPOINT_FILENAME).exists()
        if is_started and not resume:
            raise InputError(f"{directory} already holds a run: add --resume, or change --out")
        if is_started and load_any_recipe(str(stored)) != recipe:
            raise InputError(
                f"{directory} was started with other settings: resume with --recipe {stored}"
            )
        if not is_started and (directory / "model").exists():
            raise InputError(f"{directory} already holds a model: choose another --out")
        reporter.set_stage("Starting")  # progress.json marks recipe.json as the run's own
        write_json(stored, recipe)
        yield
