"""Rendering a template as one file that needs no network, and in which users' text stays text."""

import base64
import hashlib
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from stepwell.reporting.messages import describe_column, origin_lines, step_outcome
from stepwell.storage.trial import training_name
from stepwell.text import counted, duration, number, parameter, printable, span


def render_page(template: str, script: str | None = None, **values: object) -> str:
    """The page's policy lets no script run but the one that is named here."""
    code = _templates().get_template(script).render() if script else ""
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    page = _templates().get_template(template).render(script=code, script_hash=digest, **values)
    return page.encode(errors="replace").decode()  # a file name may be invalid Unicode


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("stepwell.reporting.html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    filters = (number, span, parameter, counted, training_name, duration, describe_column)
    templates.filters |= {function.__name__: function for function in filters}
    templates.filters["thousands"] = "{:,}".format
    templates.globals |= {"step_outcome": step_outcome, "origin_lines": origin_lines}
    return templates
