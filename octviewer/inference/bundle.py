"""A model on disk: a card, safetensors weights and an ONNX export. None of them contains code."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import msgspec

from octviewer.core.edition import is_full_edition
from octviewer.core.errors import InputError
from octviewer.core.resources import list_shipped, resolve_shipped

if TYPE_CHECKING:
    from octviewer.inference.module import EngineModule

CARD_FILE = "card.json"
WEIGHTS_FILE = "weights.safetensors"
ONNX_FILE = "model.onnx"
_FORMAT_VERSIONS = (1, 2)
"""Version 2 adds the card's `task` key."""


class ModelCard(msgspec.Struct, frozen=True, kw_only=True):
    """The fields of `card.json` that every task has."""

    format_version: int = 1
    name: str


class _CardHeader(msgspec.Struct):
    format_version: int
    task: str = "classification"


@dataclass(frozen=True)
class Bundle[CardT: ModelCard](ABC):
    """Each task has a subclass, which gives the engines its input shape and torch module."""

    task: ClassVar[str]
    directory: Path
    card: CardT

    @property
    @abstractmethod
    def input_shape(self) -> tuple[int, int, int]:
        """Channels, rows and columns of one input."""

    @property
    def output_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes that the card implies, without the batch axis, to validate the ONNX file."""
        return {}

    @abstractmethod
    def load_module(self) -> "EngineModule":
        """The torch module that the ONNX file was exported from. Imports torch."""

    @classmethod
    def list_shipped(cls) -> dict[str, Path]:
        """The directories of this task's shipped bundles, by name."""
        return {
            name: directory
            for name, directory in list_shipped("model").items()
            if _read_card(directory, _CardHeader).task == cls.task
        }

    @classmethod
    def load(cls, name_or_path: str | Path, card_type: type[CardT]) -> Self:
        """`name_or_path` is a shipped model, a bundle directory or a training run's directory."""
        directory = _resolve_directory(name_or_path)
        header = _read_card(directory, _CardHeader)
        if header.format_version not in _FORMAT_VERSIONS:
            version = header.format_version
            raise InputError(
                f"{directory} has bundle format {version}, which needs a newer octviewer"
            )
        if header.task != cls.task:
            raise InputError(f"{directory} is a {header.task} model, not a {cls.task} model")
        return cls(directory, _read_card(directory, card_type))

    @property
    def is_shipped(self) -> bool:
        return self.directory in list_shipped("model").values()

    @property
    def title(self) -> str:
        """Runs of one recipe share a name, so a user's bundle is identified by its directory."""
        if self.is_shipped:
            return self.card.name
        return f"{self.directory.parent.name}/{self.directory.name}"

    def read_onnx(self) -> bytes:
        """Bytes, because ONNX Runtime cannot open a path that is not UTF-8."""
        return (self.directory / ONNX_FILE).read_bytes()

    def compute_fingerprint(self) -> bytes:
        """A hash of everything that determines the model's outputs."""
        return self._hash_files(*_list_network_files())

    def compute_version(self) -> str:
        """A short hash for reports, identical in both editions."""
        return self._hash_files(ONNX_FILE).hex()[:8]

    def _hash_files(self, *names: str) -> bytes:
        digest = hashlib.sha256(msgspec.json.encode(self.card))
        for name in names:
            digest.update((self.directory / name).read_bytes())
        return digest.digest()


def read_bundle_task(name_or_path: str | Path) -> str:
    return _read_card(_resolve_directory(name_or_path), _CardHeader).task


def _resolve_directory(name_or_path: str | Path) -> Path:
    directory = resolve_shipped("model", name_or_path).absolute()
    if (directory / "model" / CARD_FILE).is_file() and not (directory / CARD_FILE).exists():
        directory /= "model"
    for name in (CARD_FILE, *_list_network_files()):
        if not (directory / name).is_file():
            raise InputError(f"{directory} is not a model bundle: it has no {name}")
    return directory


def _list_network_files() -> tuple[str, ...]:
    """Only torch reads the weights, so the clinic edition ships none."""
    return (WEIGHTS_FILE, ONNX_FILE) if is_full_edition() else (ONNX_FILE,)


def _read_card[StructT: msgspec.Struct](directory: Path, card_type: type[StructT]) -> StructT:
    path = directory / CARD_FILE
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=card_type)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is not a valid card: {error}") from error
