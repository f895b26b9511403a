"""What the HTML pages share: escaping, filters, pictures, and page.css."""

import base64
import io
from typing import Any

import jinja2
from PIL import Image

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


def jpeg_url(picture: Image.Image) -> str:
    """Returns a `data:` address that holds the picture, so that the page needs no other file."""
    picture.save(output := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(output.getvalue()).decode()}"


def _plain(value: Any) -> Any:
    """Spells out control and direction characters, which autoescape leaves."""
    return printable(value) if type(value) is str else value
