"""Presets: a phantom's parameters as TOML text."""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from octviewer.core.errors import InputError
from octviewer.core.files import write_atomic
from octviewer.core.resources import list_shipped, resolve_shipped
from octviewer.phantom.parameters import PhantomParameters, replace_parameters

FORMAT_VERSION = 1
DEFAULT_PRESET = "spectralis"


def load_preset(name_or_file: str | Path = DEFAULT_PRESET) -> PhantomParameters:
    path = resolve_shipped("preset", name_or_file)
    try:
        return parse_preset(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"preset {name_or_file} is not UTF-8 text: save it as UTF-8") from error
    except InputError as error:
        raise InputError(f"preset {name_or_file}: {error}") from error


def save_preset(phantom: PhantomParameters, path: Path) -> None:
    write_atomic(path, format_preset(phantom).encode())


def parse_preset(text: str) -> PhantomParameters:
    """Parse TOML. Omitted keys come from the shipped preset named by `base`, or the defaults."""
    try:
        table = dict(_flatten_table(tomllib.loads(text)))
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid TOML: {error}") from error
    if not table:
        raise InputError("the file has no settings")
    version = table.pop("format_version", FORMAT_VERSION)
    if str(version) != str(FORMAT_VERSION):
        raise InputError(f"format_version is {version}, and this program reads {FORMAT_VERSION}")
    phantom = PhantomParameters()
    if "base" in table:
        base = str(table.pop("base"))
        shipped = list_shipped("preset")
        if base.casefold() not in shipped:
            raise InputError(f"base is {base or 'empty'}: choose from {', '.join(shipped)}")
        phantom = load_preset(base)
    return replace_parameters(phantom, table)


def format_preset(phantom: PhantomParameters) -> str:
    """Format every parameter as TOML, so that the text does not depend on the defaults."""
    return tomli_w.dumps({"format_version": FORMAT_VERSION, **msgspec.to_builtins(phantom)})


def _flatten_table(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flatten_table(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
