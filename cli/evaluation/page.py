"""What the reports share. Each is one page that holds its own pictures, runs no script and fetches nothing."""

import base64
import colorsys
import io
from pathlib import Path

import jinja2
from PIL import Image

COLOURS = ("#2563eb", "#ea7317", "#11936b", "#c2417f", "#7c56d6", "#0ea5c6", "#a68a0d", "#dc3b3b", "#6b9e23", "#8a5a44")


def render_page(template: Path, **values: object) -> bytes:
    """The template extends page.html, which takes the `title`, and `left_out`: each unreadable source, and why."""
    loader = jinja2.FileSystemLoader([template.parent, Path(__file__).parent])
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    page = environment.get_template(template.name).render(values)
    return page.encode(errors="backslashreplace")  # a file's name need not be valid Unicode


def class_colour(index: int) -> str:
    if index < len(COLOURS):
        return COLOURS[index]
    parts = colorsys.hls_to_rgb(index * 0.618 % 1, 0.38 + 0.1 * (index % 3), 0.65)
    return "#" + bytes(round(255 * part) for part in parts).hex()


def thumbnail(image: Image.Image) -> str:
    """A data URL, without the file's metadata."""
    image.info.clear()
    image.save(file := io.BytesIO(), "JPEG", quality=72, optimize=True)
    return "data:image/jpeg;base64," + base64.b64encode(file.getbuffer()).decode()
