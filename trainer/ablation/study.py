"""The study file format, and the trials that it expands to. It does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from octviewer.core.errors import InputError
from octviewer.core.resources import list_shipped, resolve_shipped
from trainer.recipe import Count, Recipe, Weight
from trainer.recipe_files import load_recipe

_AUXILIARY_LOSSES = "edge", "speckle", "attenuation", "quality", "domain"
_SHARED_SETTINGS = (
    *("seed", "validation_share", "keep_validation", "patient_pattern"),
    *("labels", "label_map", "mixed_precision"),
)


class Variant(Struct, frozen=True, forbid_unknown_fields=True):
    name: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9_.+-]{0,79}\Z")]
    """Also the name of its directory."""
    settings: dict[str, Any] = {}
    auxiliary_scale: Weight = 1
    """Multiplies the five auxiliary loss weights of PhysioSpeck-Net's equation 22."""


class Study(Struct, frozen=True, forbid_unknown_fields=True):
    recipe: str
    variants: Annotated[tuple[Variant, ...], Meta(min_length=1)]
    """The first is the reference for comparisons."""
    format_version: Literal[1] = 1
    seeds: Count = 3
    training_share: Annotated[float, Meta(gt=0, le=1)] = 1
    settings: dict[str, Any] = {}
    """Applied to every variant."""

    def __post_init__(self) -> None:
        if len({variant.name.lower() for variant in self.variants}) < len(self.variants):
            raise ValueError("variant names must be unique, ignoring case")
        for variant in self.variants:
            if keys := [key for key in _SHARED_SETTINGS if key in variant.settings]:
                raise ValueError(f"{variant.name} sets {keys[0]}, which all variants must share")


@dataclass(frozen=True)
class Trial:
    """One variant with one seed."""

    variant: str
    recipe: Recipe

    @property
    def directory(self) -> Path:
        """Relative to the study's output directory."""
        return Path(self.variant, f"seed-{self.recipe.seed}")


def load_study(name_or_path: str, **overrides: object) -> Study:
    """`overrides` that are not None replace the file's values."""
    path = resolve_shipped("study", name_or_path)
    try:
        fields = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"))
        recipe = fields.get("recipe")
        if isinstance(recipe, str) and recipe.casefold() not in list_shipped("recipe"):
            fields["recipe"] = str(path.parent / recipe)
        fields |= {key: value for key, value in overrides.items() if value is not None}
        return msgspec.convert(fields, Study)
    except (ValueError, msgspec.DecodeError) as error:
        raise InputError(f"study {path.name}: {str(error).replace('`$.', '`')}") from error


def plan_trials(study: Study, overrides: Sequence[str] = ()) -> list[Trial]:
    """Ordered by seed, so that an interrupted study has results for every variant."""
    recipes = {
        variant.name: _build_variant_recipe(study, variant, overrides) for variant in study.variants
    }
    return [
        Trial(name, replace(recipe, name=name, seed=recipe.seed + seed_offset))
        for seed_offset in range(study.seeds)
        for name, recipe in recipes.items()
    ]


def _build_variant_recipe(study: Study, variant: Variant, overrides: Sequence[str]) -> Recipe:
    try:
        recipe = load_recipe(study.recipe, overrides, study.settings, variant.settings)
    except InputError as error:
        raise InputError(f"variant {variant.name}: {error}") from error
    weights = {
        name: getattr(recipe.loss, name) * variant.auxiliary_scale for name in _AUXILIARY_LOSSES
    }
    return replace(recipe, loss=replace(recipe.loss, **weights))
