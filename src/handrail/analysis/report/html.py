"""Renders plain data as the report's page. Every value is escaped."""

import base64
from functools import cache
from typing import Any

import jinja2

from handrail.escaping import escape_prose
from handrail.exact_json import format_value


def render_page(analysis: dict[str, Any]) -> str:
    """Return the HTML for `analysis`: the output of `as_json`, with `cells` and `charts`."""
    return _load_template().render(analysis=analysis)


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("handrail.analysis.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: escape_prose(format_value(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda image: base64.b64encode(image).decode()
    return environment.get_template("page.html")
