"""Declared parameters: the fields of nested msgspec structs, addressed by dotted keys.

A field declares its range, title and description once, in `msgspec.Meta`. `--set`, preset and
recipe files, forms and reference pages all read that declaration through `ParameterSchema`.
"""

import math
import operator
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property, reduce
from typing import Any

import msgspec
from msgspec import inspect

from octviewer.core.errors import InputError

_CONSTRAINTS = {
    "ge": ("at least", operator.ge),
    "gt": ("above", operator.gt),
    "le": ("at most", operator.le),
    "lt": ("below", operator.lt),
    "multiple_of": ("a multiple of", lambda value, divisor: value % divisor == 0),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Parameter:
    key: str
    type_info: inspect.Type
    annotation: Any = Any
    attribute_path: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    """Titles of the enclosing structs, outermost first."""
    title: str = ""
    description: str = ""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """The declaration's `Meta.extra`."""

    @property
    def unit(self) -> str:
        return self.extra.get("unit", "")

    @property
    def is_integer(self) -> bool:
        return isinstance(self.type_info, inspect.IntType)

    @property
    def is_boolean(self) -> bool:
        return isinstance(self.type_info, inspect.BoolType)

    @property
    def has_closed_range(self) -> bool:
        """Whether every number from `minimum` to `maximum` is allowed."""
        return self._constraints.keys() == {"ge", "le"}

    @property
    def minimum(self) -> float:
        return self._constraints.get("ge", -math.inf)

    @property
    def maximum(self) -> float:
        return self._constraints.get("le", math.inf)

    @cached_property
    def choices(self) -> dict[str, Any]:
        """The values of an enum or literal, by their text. Empty for other types."""
        if isinstance(self.type_info, inspect.EnumType):
            return {str(member.value): member for member in self.type_info.cls}
        if isinstance(self.type_info, inspect.LiteralType):
            return {str(value): value for value in self.type_info.values}
        return {}

    @property
    def allowed_values(self) -> str:
        """The choices or the range as text. Empty if unconstrained."""
        if self.has_closed_range:
            return f"{self.minimum:.10g} to {self.maximum:.10g} {self.unit}".strip()
        limits = (f"{_CONSTRAINTS[name][0]} {x:.10g}" for name, x in self._constraints.items())
        return ", ".join(self.choices or limits)

    def get_value(self, settings: msgspec.Struct) -> Any:
        return reduce(getattr, self.attribute_path, settings)

    def clamp(self, value: float) -> float:
        return min(max(float(value), self.minimum), self.maximum)

    def format_value(self, value: object, precision: int = 15) -> str:
        """Return the text that `parse_value` and `--set` read as `value`."""
        if isinstance(value, float):
            return f"{value:.{precision}g}"
        if isinstance(value, str | None):
            return str(value or "")
        return msgspec.json.encode(value).decode()

    def parse_value(self, value: object) -> Any:
        """Convert `value`, or its text, to this parameter's type. Raises InputError if invalid."""
        text = str(value).strip()
        if self.choices:
            return self._parse_choice(text)
        if isinstance(self.type_info, inspect.IntType | inspect.FloatType):
            return self._parse_number(text.replace("−", "-"))
        try:
            if isinstance(value, str):
                is_list = text.startswith("[")
                value = tomllib.loads(f"list = {text}")["list"] if is_list else text or None
            return msgspec.convert(value, self.annotation, strict=False)
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            raise self._create_error(text, str(error)) from error

    def _parse_choice(self, text: str) -> Any:
        for name, value in self.choices.items():
            if name.casefold() == text.casefold():
                return value
        raise self._create_error(text, f"choose from {self.allowed_values}")

    def _parse_number(self, text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            raise self._create_type_error(text, "a number with a decimal point") from None
        if not all(_CONSTRAINTS[name][1](number, x) for name, x in self._constraints.items()):
            raise self._create_error(text, f"the allowed range is {self.allowed_values}")
        if not math.isfinite(number):
            raise self._create_type_error(text, "a finite number")
        if self.is_integer and not number.is_integer():
            raise self._create_type_error(text, "an integer")
        return int(number) if self.is_integer else number

    def _create_type_error(self, text: str, expected: str) -> InputError:
        reason = f"expected {expected} ({self.allowed_values})"
        return self._create_error(text, reason.removesuffix(" ()"))

    def _create_error(self, text: str, reason: str) -> InputError:
        return InputError(f"{self.key} is {text or 'empty'}: {reason}")

    @cached_property
    def _constraints(self) -> dict[str, float]:
        limits = {name: getattr(self.type_info, name, None) for name in _CONSTRAINTS}
        return {name: limit for name, limit in limits.items() if limit is not None}


class ParameterSchema(Mapping[str, Parameter]):
    """The parameters of `struct_type` by key, including every variant of a tagged union.

    `unknown_key_hint` ends the error for a key that resembles no parameter.
    """

    def __init__(self, struct_type: type[msgspec.Struct], unknown_key_hint: str = "") -> None:
        self._unknown_key_hint = unknown_key_hint
        self._parameters: dict[str, Parameter] = {}
        for parameter in _iterate_parameters(struct_type, None, _ROOT):
            self._parameters.setdefault(parameter.key, parameter)

    def __getitem__(self, key: str) -> Parameter:
        return self._parameters[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def list_active(self, settings: msgspec.Struct) -> list[Parameter]:
        """List the fields of `settings`: of a tagged union, only the variant that it holds."""
        return list(_iterate_parameters(type(settings), settings, _ROOT))

    def find(self, key: str) -> Parameter:
        """Look up `key`, ignoring case. Leading components are optional where unambiguous."""
        key = key.strip()
        if key in self._parameters:
            return self[key]
        for parent in self.values():
            if isinstance(parent.type_info, inspect.DictType) and key.startswith(f"{parent.key}."):
                return Parameter(key=key, type_info=inspect.AnyType())
        suffix = f".{key}".casefold()
        matches = [known for known in self if f".{known}".casefold().endswith(suffix)]
        if len(matches) == 1:
            return self[matches[0]]
        spellings = {known.rpartition(".")[2]: known for known in self}
        spellings |= {known: known for known in self}
        similar = matches[:3] or [spellings[near] for near in get_close_matches(key, spellings, 1)]
        hint = f"did you mean {' or '.join(similar)}?" if similar else self._unknown_key_hint
        raise InputError(f"{key} is not a parameter: {hint}".removesuffix(": "))

    def parse_assignments(self, assignments: Iterable[str]) -> dict[str, str]:
        """Split `KEY=VALUE` strings into the value's text by full key."""
        values = {}
        for assignment in assignments:
            key, separator, text = assignment.partition("=")
            if not separator:
                raise InputError(f"expected KEY=VALUE, not {assignment}")
            values[self.find(key).key] = text
        return values

    def replace[Settings: msgspec.Struct](
        self, settings: Settings, values: Mapping[str, object]
    ) -> Settings:
        """Return a copy of `settings` with validated `values`. Union variants stay as they are."""
        for key, value in values.items():
            parameter = self.find(key)
            path = parameter.attribute_path
            settings = _replace_nested(settings, path, parameter.parse_value(value))
        return settings

    def update_table(self, table: dict[str, Any], values: Mapping[str, object]) -> None:
        """Set validated `values` in `table`, the struct as read from TOML or JSON.

        Use this instead of `replace` to switch a union's variant, or where the struct validates
        several fields together.
        """
        for key, value in values.items():
            parameter = self.find(key)
            parsed_value = parameter.parse_value(value)
            *parent_names, name = parameter.key.split(".")
            parent = table
            for parent_name in parent_names:
                parent = parent.setdefault(parent_name, {})
                if not isinstance(parent, dict):
                    raise InputError(f"{parent_name} is not a table")
            parent[name] = msgspec.to_builtins(parsed_value)


_ROOT = Parameter(key="", type_info=inspect.AnyType())


def _iterate_parameters(
    struct_type: type[msgspec.Struct], settings: msgspec.Struct | None, parent: Parameter
) -> Iterator[Parameter]:
    """Yield the leaf fields of `struct_type`: of `settings`, or of every variant if it is None."""
    for struct_field in msgspec.structs.fields(struct_type):
        parameter = _describe_field(struct_field, parent)
        union_types = getattr(parameter.type_info, "types", [parameter.type_info])
        variants = [info for info in union_types if isinstance(info, inspect.StructType)]
        if not variants:
            yield parameter
        elif settings is not None:
            value = getattr(settings, struct_field.name)
            yield from _iterate_parameters(type(value), value, parameter)
        else:
            if variants[0].tag_field:
                yield replace(
                    parameter,
                    key=f"{parameter.key}.{variants[0].tag_field}",
                    type_info=inspect.LiteralType(tuple(str(info.tag) for info in variants)),
                    attribute_path=(*parameter.attribute_path, "__struct_config__", "tag"),
                )
            for variant in variants:
                yield from _iterate_parameters(variant.cls, None, parameter)


def _describe_field(struct_field: msgspec.structs.FieldInfo, parent: Parameter) -> Parameter:
    info = inspect.type_info(struct_field.type)
    metadata = info if isinstance(info, inspect.Metadata) else inspect.Metadata(info)
    texts = metadata.extra_json_schema or {}
    name = struct_field.encode_name
    return Parameter(
        key=f"{parent.key}.{name}".removeprefix("."),
        type_info=metadata.type,
        annotation=struct_field.type,
        attribute_path=(*parent.attribute_path, struct_field.name),
        groups=(*parent.groups, parent.title) if parent.key else (),
        title=texts.get("title") or name.replace("_", " ").capitalize(),
        description=texts.get("description", ""),
        extra=metadata.extra or {},
    )


def _replace_nested(struct: Any, attribute_path: tuple[str, ...], value: object) -> Any:
    name = attribute_path[0]
    if attribute_path[1:]:
        value = _replace_nested(getattr(struct, name), attribute_path[1:], value)
    return msgspec.structs.replace(struct, **{name: value})
