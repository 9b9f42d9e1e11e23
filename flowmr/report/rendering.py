"""Renders the templates. Every value that goes into one is escaped."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich.filesize import decimal

from flowmr.report.formatting import clipped, counted, duration, number

COLOURS = ("#2f6fde", "#0f9d8a", "#8a55d6", "#d98a0b", "#c2479a", "#5b8c1f", "#1c93b8", "#75808f")
"""One for each stage, in turn. Red is kept for lost attempts."""


def render(template: str, **values: Any) -> str:
    # A file's name may hold bytes that are no text.
    return _templates.get_template(template).render(values).encode(errors="backslashreplace").decode()


_templates = Environment(
    loader=PackageLoader("flowmr.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: round(value, 1) if type(value) is float else value,
)
_templates.filters.update(number=number, duration=duration, size=decimal, counted=counted, clipped=clipped)
