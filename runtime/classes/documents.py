"""Classes from JSON or YAML, as people and as training and labelling tools lay them out.

A mapping is a tuple of pairs here, so that a repeated name is seen.
"""

import json
import re
from typing import Any

from bpre.runtime.classes.entries import CODE, WORDNET_ID, Entries, check_entry_count
from bpre.runtime.classes.wording import is_wording

MAX_JSON_BRACKETS = 1_000_000
# The keys under which tools keep their classes, and those of a class's name. The first that is there wins.
LIST_KEYS = (
    "id2label", "names", "classnames", "labelnames", "categorynames", "categories", "classes", "labels", "labellist",
    "labelmap", "label2id", "classtoidx", "classindices",
)  # fmt: skip
NAME_KEYS = ("displayname", "classname", "labelname", "name", "class", "label", "title", "category")
DESCRIPTION_KEYS = ("description", "descriptions", "prompt", "prompts")
YOLO_KEYS = {"train", "val"}
ID = re.compile(r"-?[0-9]{1,18}")
DECIMAL = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?")
FORMS = (
    'it must be ["name", ...], {"name": ["description", ...], ...} or {"name": {"prompts": ["words", ...]}, ...}, '
    'or list its classes under "names"'
)

Pairs = tuple[tuple[Any, Any], ...]


def parse_json(text: str) -> Any:
    if text.count("[") + text.count("{") > MAX_JSON_BRACKETS:
        raise ValueError(f"it has over {MAX_JSON_BRACKETS:,} lists and objects, the limit; keep only the classes")
    try:
        return json.loads(text, object_pairs_hook=tuple)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON at line {error.lineno}, column {error.colno} ({error.msg})") from error


def from_document(document: Any) -> Entries:
    if not isinstance(document, list | tuple):
        raise ValueError(FORMS)
    check_entry_count(len(document))
    if isinstance(document, list):
        return [_from_item(item) for item in document]
    if not all(isinstance(key, str) for key, _ in document):
        raise ValueError(FORMS)
    if (inner := _class_list(document)) is not None:
        return from_document(inner)
    return _from_ids(document) or [(name, _described(name, value)) for name, value in document]


def _by_plain_key(pairs: Pairs) -> dict[str, Any]:
    return {re.sub(r"[\s_-]", "", key).lower(): value for key, value in pairs if isinstance(key, str)}


def _is_text_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _is_id(value: Any) -> bool:
    return type(value) in (int, str) and bool(ID.fullmatch(str(value)))


def _as_mapping(pairs: Pairs) -> dict[str, Any]:
    """As Python would give a class's wording. A mapping within it stays pairs, and is refused later."""
    return {str(key): value for key, value in pairs}


def _is_wording(value: Any) -> bool:
    return isinstance(value, tuple) and is_wording(_as_mapping(value))


def _class_list(pairs: Pairs) -> Any:
    """The part of a tool's settings that lists the classes, or None if the keys are the classes themselves."""
    fields = _by_plain_key(pairs)
    if all(map(_is_wording, fields.values())):
        return None
    is_yolo = fields.keys() >= YOLO_KEYS or "nc" in fields
    for key in LIST_KEYS + NAME_KEYS * (len(pairs) == 1):
        value = fields.get(key)
        if not isinstance(value, list | tuple) or _is_wording(value) or (value and isinstance(value[0], int | float)):
            continue
        if len(pairs) > 1 and not is_yolo and all(map(_is_text_list, fields.values())):
            raise ValueError(
                f"its key {key!r} may be a class or the list of classes; keep only the list, "
                "or write the classes as CSV under the heading class,description"
            )
        if _is_id(count := fields.get("nc", "")) and int(count) != len(value):
            raise ValueError(f"it says nc: {count}, and lists {len(value)} names; mend whichever is wrong")
        return value
    if fields.keys() >= YOLO_KEYS or {"nc", "names"} <= fields.keys():
        raise ValueError("it lists no names; add names: [cat, dog], or give the file that holds them")
    return None


def _from_ids(pairs: Pairs) -> Entries | None:
    """From numbers to names, or from names to numbers, in the order of the numbers."""
    if any(_is_wording(value) for _, value in pairs):
        return None  # the numbers are the labels
    if all(_is_id(key) for key, _ in pairs):
        values = [value for _, value in sorted(pairs, key=lambda pair: int(pair[0]))]
        if all(_is_text_list(value) and len(value) == 2 and re.fullmatch(WORDNET_ID, value[0]) for value in values):
            return [(name, None) for _, name in values]  # Keras's ImageNet index
        if all(value and isinstance(value, str | tuple) for value in values):
            return [_from_item(value) for value in values]
        if any(isinstance(value, str) for value in values) and not all(values):
            raise ValueError("one of its numbers has no name; name it, or remove it")
    if all(_is_id(value) for _, value in pairs):
        return [(name, None) for name, _ in sorted(pairs, key=lambda pair: int(pair[1]))]
    if all(CODE.fullmatch(key) and key[0] in "n/" and isinstance(value, str) for key, value in pairs):
        return [(name, None) for _, name in pairs]
    return None


def _from_item(item: Any) -> tuple[str, Any]:
    """A name, a name with its wording, or a record that has a name."""
    if isinstance(item, str):
        return item, None
    if isinstance(item, tuple) and len(item) == 1 and isinstance(name := item[0][0], str) and _is_wording(item[0][1]):
        return name, _described(name, item[0][1])
    fields = _by_plain_key(item) if isinstance(item, tuple) else {}
    names = [fields[key] for key in NAME_KEYS if isinstance(fields.get(key), str)]
    if not names:
        raise ValueError(FORMS)
    name = next((name for name in names if not CODE.fullmatch(name)), names[0])
    return name, _described(name, next((fields[key] for key in DESCRIPTION_KEYS if key in fields), None))


def _described(name: str, value: Any) -> Any:
    if isinstance(value, list):
        check_entry_count(len(value))
        is_prototype = len(value) > 1 and all(isinstance(item, str) and DECIMAL.fullmatch(item) for item in value)
        return [float(item) for item in value] if is_prototype else value  # YAML's numbers come as text
    if isinstance(value, tuple) and any(_is_wording((pair,)) for pair in value):
        if len(wording := _as_mapping(value)) < len(value):
            raise ValueError(f"{name[:60]!r} has a key twice; join them, as in {{prompts: [some words, other words]}}")
        return wording
    if isinstance(value, str) and value.startswith("#") and CODE.fullmatch(value):
        return None  # the colour that a tool draws it in
    if value is None or (isinstance(value, str) and not DECIMAL.fullmatch(value)):
        return value
    raise ValueError(f"{name[:60]!r} looks like a setting, not a class; {FORMS}")
