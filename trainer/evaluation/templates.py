"""Rendering the HTML templates in resources/report."""

import jinja2

from octviewer.core.resources import get_resource_path
from octviewer.presentation.formatting import DISCLAIMER


def render_template(name: str, **variables: object) -> str:
    """`variables` are global, so that imported macros can read them."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(get_resource_path("report")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(variables, zip=zip, disclaimer=DISCLAIMER)
    return environment.get_template(name).render()
