"""A class's own words, which are encoded in place of its name: `open: {prompts: [an open gate]}`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bpre.runtime.errors import UsageError

KEYS = {"prompts": "prompts", "prompt": "prompts", "descriptions": "descriptions", "description": "descriptions"}
AS_TYPED = re.compile(r""":[\s{"'-]*prompts?["']?\s*:""", re.IGNORECASE)  # a wording in text, slips included
YAML_NOTHING = ("", "~", "null")  # YAML's values come as they were typed


@dataclass(frozen=True)
class Wording:
    prompts: list[str]  # each goes through the templates, as a name would
    descriptions: list[str]  # whole sentences


def is_wording(value: Any) -> bool:
    """Whether this has the keys of a wording, and no others."""
    return isinstance(value, Mapping) and bool(value) and all(map(_field, value))


def read_wording(name: str, given: Mapping[Any, Any]) -> Wording:
    """With descriptions alone, the name stays the prompt."""
    form = f"Write it as {name[:60]}: {{prompts: [some words, other words]}}, or with prompts: [] for no words."
    if not is_wording(given):
        stray = next((f"the key {key!r}" for key in given if not _field(key)), "no prompts")
        raise UsageError(f"The class {name!r} has {stray}. {form}")
    fields: dict[str | None, list[str]] = {}
    for key, value in given.items():
        texts = [value] if isinstance(value, str) else value
        if not isinstance(texts, list | tuple) or not all(map(_is_text, texts)):
            raise UsageError(f"The {_field(key)} of the class {name!r} must be texts, and none empty. {form}")
        fields.setdefault(_field(key), []).extend(texts)
    if any("{}" in prompt for prompt in fields.get("prompts", ())):
        raise UsageError(
            f"A prompt of the class {name!r} has {{}}, which is for templates. Put the words in its place."
        )
    return Wording(fields.get("prompts", [name]), fields.get("descriptions", []))


def _field(key: Any) -> str | None:
    return KEYS.get(str(key).strip().lower())


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and value.strip() not in YAML_NOTHING
