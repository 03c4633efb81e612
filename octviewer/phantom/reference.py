"""The Markdown reference page of the phantom's parameters, generated from their declaration."""

from itertools import groupby

from octviewer.core.parameters import Parameter
from octviewer.phantom.parameters import PARAMETERS, PhantomParameters

_INTRODUCTION = """# Phantom parameters

`octviewer parameters` generates this page. Set a value with `--set KEY=VALUE`, in a preset file, or
in the `overrides` of `octviewer.simulate`. SD is the standard deviation between random eyes; for a
factor (×), it is that of the logarithm."""


def format_reference_page(phantom: PhantomParameters) -> str:
    """Return the page, with the values of `phantom`."""
    blocks = [_INTRODUCTION]
    for groups, members in groupby(PARAMETERS.values(), lambda parameter: parameter.groups[:1]):
        parameters = list(members)
        format_section = _format_matrix if parameters[0].groups[1:] else _format_list
        blocks.append(f"## {groups[0] if groups else 'Pathology and seeds'}")
        blocks.append(format_section(phantom, parameters))
    return "\n\n".join(blocks) + "\n"


def _format_list(phantom: PhantomParameters, parameters: list[Parameter]) -> str:
    rows = [
        [
            f"`{parameter.key}`",
            parameter.title,
            _format_value(parameter, phantom),
            parameter.allowed_values,
            str(parameter.extra.get("sd") or ""),
            parameter.description,
        ]
        for parameter in parameters
    ]
    return _format_table(["Key", "Name", "Value", "Allowed", "SD", "Description"], rows)


def _format_matrix(phantom: PhantomParameters, parameters: list[Parameter]) -> str:
    """Format a legend of the columns, then one row for each layer or material."""
    rows = [list(row) for _, row in groupby(parameters, lambda parameter: parameter.groups)]
    legend = []
    for column in rows[0]:
        table_name, _, field_name = column.key.split(".")
        key = f"`{table_name}.NAME.{field_name}`"
        legend.append([column.title, key, column.allowed_values, column.description])
    values = []
    for row in rows:
        cells = [_format_value(parameter, phantom) for parameter in row]
        values.append([f"`{row[0].key.split('.')[1]}`", row[0].groups[1], *cells])
    legend_table = _format_table(["Column", "Key", "Allowed", "Description"], legend)
    value_table = _format_table(["NAME", "Tissue", *(column.title for column in rows[0])], values)
    return f"{legend_table}\n\n{value_table}"


def _format_value(parameter: Parameter, phantom: PhantomParameters) -> str:
    return parameter.format_value(parameter.get_value(phantom))


def _format_table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
