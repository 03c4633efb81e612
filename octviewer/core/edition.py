"""The clinic edition is the program without torch. A pip install is the full edition."""

from importlib.util import find_spec

from octviewer.core.errors import InputError


def is_full_edition() -> bool:
    return find_spec("torch") is not None


def get_edition_name() -> str:
    return "full" if is_full_edition() else "clinic"


def require_full_edition(feature: str) -> None:
    if not is_full_edition():
        raise InputError(f"{feature} belongs to the full edition, and this is the clinic edition")
