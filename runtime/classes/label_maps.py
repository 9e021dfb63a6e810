"""Class names from the label_map.pbtxt of TensorFlow's object detection."""

import re

from bpre.runtime.classes.entries import Entries

LABEL_MAP = re.compile(r"^[ \t]*item[\s:]*\{", re.MULTILINE)
QUOTED = r"""(?:"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')"""
TOKEN = re.compile(rf"#.*|(?P<item>\bitem[\s:]*\{{)|\b(?P<key>(?:display_)?name) *: *(?P<text>{QUOTED})")
ESCAPE = re.compile(rb"\\([0-3][0-7]{2})|\\(.)")
MAX_LABEL_MAP_CHARACTERS = 2 << 20


def from_label_map(text: str) -> Entries:
    if len(text) > MAX_LABEL_MAP_CHARACTERS:
        raise ValueError(f"it is over {MAX_LABEL_MAP_CHARACTERS >> 20} MB, the limit for a label map")
    items: list[dict[str, str]] = []
    for token in TOKEN.finditer(text):
        if token["item"]:
            items.append({})
        elif token["key"] and items:
            items[-1][token["key"]] = token["text"][1:-1]
    names = [item.get("display_name") or item.get("name") for item in items]
    if not names or not all(names):
        raise ValueError('each class in a label map must be written as item { id: 1 name: "cat" }')
    return [(_unescaped(name), None) for name in names if name]


def _unescaped(name: str) -> str:
    """Protocol buffers write quotes with a backslash, and each byte of other alphabets in octal."""
    try:
        return ESCAPE.sub(lambda found: found[2] or bytes([int(found[1], 8)]), name.encode()).decode()
    except UnicodeError as error:
        raise ValueError(f"the escapes in {name[:60]!r} are not UTF-8; type its letters as they are") from error
