from typing import Annotated, Literal

import msgspec
import pytest
from msgspec import Meta, Struct

from octviewer.core.errors import InputError
from octviewer.core.parameters import ParameterSchema

Fraction = Annotated[float, Meta(ge=0, le=1)]


class Small(Struct, frozen=True, tag_field="name", tag="small"):
    width: Annotated[int, Meta(ge=8, multiple_of=8)] = 16


class Large(Struct, frozen=True, tag_field="name", tag="large"):
    stride: Literal[2, 4] = 2


class Settings(Struct, frozen=True):
    drop_rate: Annotated[Fraction, Meta(description="Of the head")] = 0.5
    step: Annotated[float, Meta(gt=0)] = 1e-4
    is_cached: bool = msgspec.field(default=True, name="cache")
    teacher: str | tuple[str, ...] | None = None
    credits: dict[str, str] = {}
    network: Small | Large = Small()


SCHEMA = ParameterSchema(Settings)


def test_schema_nested_annotations_are_merged():
    parameter = SCHEMA["drop_rate"]
    assert parameter.title == "Drop rate"
    assert parameter.description == "Of the head"
    assert parameter.allowed_values == "0 to 1"


def test_list_active_union_lists_only_current_variant():
    parameters = SCHEMA.list_active(Settings(network=Large()))
    assert [parameter.key for parameter in parameters if parameter.groups] == ["network.stride"]


def test_replace_renamed_and_abbreviated_keys_set_fields():
    actual = SCHEMA.replace(Settings(), {"cache": "false", "WIDTH": " 24 "})
    assert actual == Settings(is_cached=False, network=Small(24))


def test_update_table_switches_variant_and_sets_dictionary_entry():
    table = {"teacher": "a"}
    assignments = ["network.name=large", "stride=4", "credits.Duke=a=b", "teacher="]
    SCHEMA.update_table(table, SCHEMA.parse_assignments(assignments))
    assert msgspec.convert(table, Settings) == Settings(credits={"Duke": "a=b"}, network=Large(4))


@pytest.mark.parametrize(
    ("key", "value"),
    [("step", 1.234567e-7), ("cache", False), ("teacher", ("a\\b", "µ")), ("teacher", None)],
)
def test_format_value_round_trips(key, value):
    assert SCHEMA[key].parse_value(SCHEMA[key].format_value(value)) == value


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("step", "expected KEY=VALUE"),
        ("steps=1", "did you mean step"),
        ("step=0", "step is 0: the allowed range is above 0"),
        ("step=inf", "expected a finite number"),
        ("step=", "step is empty"),
        ("width=12", "at least 8, a multiple of 8"),
        ("stride=3", "choose from 2, 4"),
        ("cache=maybe", "cache is maybe"),
        ("teacher=[1", "teacher is "),
        ("network.name=large", "network is not a table"),
    ],
)
def test_update_table_invalid_assignment_raises(assignment, message):
    with pytest.raises(InputError, match=message):
        SCHEMA.update_table({"network": 1}, SCHEMA.parse_assignments([assignment]))
