"""What the HTML pages share: escaping, filters, and page.css."""

from typing import Any

import jinja2

from harness.text import plural, printable, short_path


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("harness.tools", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_plain,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(short_path=short_path, plural=plural, number="{:,}".format)
    return environment.get_template(template).render(values)


def _plain(value: Any) -> Any:
    """Autoescape deals with markup. This deals with control and direction characters."""
    return printable(value) if type(value) is str else value
