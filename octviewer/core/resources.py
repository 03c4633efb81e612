"""Paths of the models, presets, recipes, studies and other files that ship with the program."""

from pathlib import Path
from typing import Literal

from octviewer.core.errors import InputError

ResourceKind = Literal["model", "preset", "recipe", "study"]
_PATTERNS: dict[ResourceKind, str] = {
    "model": "models/*/card.json",
    "preset": "presets/*.toml",
    "recipe": "recipes/*.toml",
    "study": "studies/*.toml",
}
_PACKAGE = Path(__file__).parents[1]
# A wheel or a frozen program has these files inside the package, and a checkout beside it.
_IS_CHECKOUT = not (_PACKAGE / "resources" / "models").is_dir()


def get_resource_path(*parts: str) -> Path:
    return (_PACKAGE.parent if _IS_CHECKOUT else _PACKAGE).joinpath("resources", *parts)


def get_manual_directory() -> Path:
    return _PACKAGE.parent / "docs" if _IS_CHECKOUT else _PACKAGE / "manual"


def list_shipped(kind: ResourceKind) -> dict[str, Path]:
    """Return the shipped files of `kind` by name, sorted. A model is a bundle directory."""
    files = get_resource_path().glob(_PATTERNS[kind])
    paths = (file.parent if kind == "model" else file for file in files)
    return dict(sorted((path.stem, path) for path in paths))


def resolve_shipped(kind: ResourceKind, name_or_path: str | Path) -> Path:
    """Return the shipped resource with this case-insensitive name, or else the existing path."""
    shipped = list_shipped(kind)
    path = shipped.get(str(name_or_path).casefold(), Path(name_or_path))
    if path.is_dir() if kind == "model" else path.is_file():
        return path
    expected = "a bundle directory" if kind == "model" else "a file"
    raise InputError(f"no {kind} {name_or_path}: give {expected}, or one of {', '.join(shipped)}")
