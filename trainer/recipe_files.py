"""Reading a recipe by name or from a file, with overrides from the command line or the window."""

import tomllib
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import msgspec

from octviewer.core.errors import InputError
from octviewer.core.resources import list_shipped, resolve_shipped
from trainer.recipe import RECIPE_PARAMETERS, Recipe
from trainer.segmentation.recipe import SEGMENTATION_PARAMETERS, SegmentationRecipe

RECIPE_SCHEMAS = {Recipe: RECIPE_PARAMETERS, SegmentationRecipe: SEGMENTATION_PARAMETERS}
RECIPE_FILENAME = "recipe.json"
"""The resolved recipe in a run directory."""
_TABLES = (
    *("network", "preprocessing", "augmentation", "loss", "labels", "credits"),
    *("mask_classes", "mask_tolerance_px", "absent_classes", "thresholds"),
)

type AnyRecipe = Recipe | SegmentationRecipe


def load_any_recipe(
    name_or_file: str,
    overrides: Sequence[str] = (),
    before: Mapping[str, Any] | None = None,
    after: Mapping[str, Any] | None = None,
) -> AnyRecipe:
    """`overrides` are `KEY=VALUE`, with dots in the key for a table: `loss.edge=0`.

    `before` and `after` are tables that are merged before and after `overrides`.
    """
    try:
        settings = _read_settings(name_or_file)
        recipe_type: type[AnyRecipe] = SegmentationRecipe if "task" in settings else Recipe
        schema = RECIPE_SCHEMAS[recipe_type]
        _merge_settings(before or {}, settings)
        schema.update_table(settings, schema.parse_assignments(overrides))
        _merge_settings(after or {}, settings)
        if isinstance(network := settings.get("network"), dict):
            network.setdefault("name", "physiospeck")
        return msgspec.convert(settings, recipe_type, strict=False)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        cause = str(error).replace("`$.", "`")
        raise InputError(f"recipe {Path(name_or_file).name}: {cause}") from error


def load_recipe(
    name_or_file: str,
    overrides: Sequence[str] = (),
    before: Mapping[str, Any] | None = None,
    after: Mapping[str, Any] | None = None,
) -> Recipe:
    """`load_any_recipe`, where only a classifier's recipe is valid."""
    recipe = load_any_recipe(name_or_file, overrides, before, after)
    if not isinstance(recipe, Recipe):
        raise InputError(f"recipe {Path(name_or_file).name} does not train a classifier")
    return recipe


def get_recipe_task(recipe: AnyRecipe) -> str:
    """The `Bundle.task` of the model that `recipe` trains."""
    return recipe.task if isinstance(recipe, SegmentationRecipe) else "classification"


def _read_settings(name_or_file: str) -> dict[str, Any]:
    """A table that is given as the name of a shipped recipe is read from that recipe."""
    path = resolve_shipped("recipe", name_or_file)
    text = path.read_text(encoding="utf-8-sig")
    is_json = path.suffix == ".json"
    settings = msgspec.json.decode(text, type=dict) if is_json else tomllib.loads(text)
    if not settings:
        raise ValueError("the file has no settings")
    for table in _TABLES:
        if isinstance(recipe_name := settings.get(table), str) and recipe_name in list_shipped(
            "recipe"
        ):
            settings[table] = _read_settings(recipe_name).get(table, {})
    return settings


def _merge_settings(changes: Mapping[str, Any], settings: dict[str, Any]) -> None:
    """A table that names another network replaces the old one, whose keys would be invalid."""
    for key, value in changes.items():
        current = settings.get(key)
        are_tables = isinstance(current, dict) and isinstance(value, dict)
        if are_tables and value.get("name") in (None, settings[key].get("name", "physiospeck")):
            _merge_settings(value, settings[key])
        else:
            settings[key] = deepcopy(value)
