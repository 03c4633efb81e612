"""The display names and values of the phantom's parameters."""

from octviewer.core.parameters import Parameter
from octviewer.gui.widgets.parameter_form import DISPLAY_PRECISION
from octviewer.phantom.parameters import PARAMETERS


def format_group_title(parameter: Parameter) -> str:
    """A layer's title includes its abbreviation."""
    if not parameter.groups:
        return "Seeds"
    name = parameter.key.split(".")[-2]
    return f"{parameter.groups[-1]} ({name})" if name.isupper() else parameter.groups[-1]


def format_full_title(parameter: Parameter) -> str:
    if parameter.key == "pathology":
        return parameter.title
    return f"{format_group_title(parameter)}: {parameter.title}"


def format_display_value(key: str, value: object) -> str:
    return PARAMETERS[key].format_value(value, DISPLAY_PRECISION)
