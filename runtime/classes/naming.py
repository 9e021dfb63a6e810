"""From names, templates and descriptions to checked classes and their prompts."""

import difflib
import hashlib
import logging
import math
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bpre.runtime.classes.entries import MAX_CLASSES, MAX_PROMPT_CHARACTERS, MAX_PROMPTS, Entries, split_names
from bpre.runtime.classes.files import SUFFIXES, read_class_file
from bpre.runtime.classes.wording import AS_TYPED, Wording, read_wording
from bpre.runtime.errors import UsageError

log = logging.getLogger(__name__)

LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")  # what Python makes of bytes that are not UTF-8
ENSEMBLE = (  # OpenAI's selection for CLIP
    "itap of a {}.",
    "a bad photo of the {}.",
    "a origami {}.",
    "a photo of the large {}.",
    "a {} in a video game.",
    "art of the {}.",
    "a photo of the small {}.",
)


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    wordings: tuple[Wording, ...]
    prototypes: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    templates: Sequence[str] = ENSEMBLE
    prompts: tuple[tuple[str, ...], ...] = field(init=False)  # empty for a class with a ready prototype, or no words

    def __post_init__(self) -> None:
        total = sum(len(self.templates) * len(each.prompts) + len(each.descriptions) for each in self.wordings)
        if total > MAX_PROMPTS:
            raise UsageError(
                f"The classes make {total:,} prompts, and the limit is {MAX_PROMPTS:,}. Use fewer templates."
            )
        object.__setattr__(self, "prompts", tuple(_prompts(wording, self.templates) for wording in self.wordings))

    def with_extra_templates(self, extra: Sequence[str]) -> "Classes":
        """A backbone's own templates join the default ones, but not any that the user chose."""
        return replace(self, templates=(*ENSEMBLE, *extra)) if extra and self.templates is ENSEMBLE else self

    @property
    def wordless(self) -> tuple[str, ...]:
        """The classes that only examples can tell."""
        pairs = zip(self.names, self.prompts, strict=True)
        return tuple(name for name, prompts in pairs if not prompts and name not in self.prototypes)

    def recipes(self) -> dict[str, str]:
        """For each class, a digest of what its prototype is made from."""
        return {
            name: hashlib.sha256(ascii(prompts or self.prototypes.get(name)).lower().encode()).hexdigest()[:16]
            for name, prompts in zip(self.names, self.prompts, strict=True)
        }


ClassList = str | os.PathLike[str] | Iterable[str] | Mapping[str, Any]


@dataclass(frozen=True)
class ClassLists:
    """Several lists of classes, to be joined in order. Each may hold a single class."""

    specs: Sequence[ClassList]


ClassSpec = ClassList | ClassLists | Classes


def read_classes(
    spec: ClassSpec,
    templates: Sequence[str] | str | None = None,
    descriptions: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    background: Sequence[str] = (),
) -> Classes:
    """Classes from a file, `"a,b,c"`, names, or a mapping from each name to its descriptions or its prototype.

    A name that maps to `{"prompts": [...]}` is only a label: those words stand for it, and there may be none.
    `descriptions` adds sentences by name, and may cover more classes. `background` names join those not yet there.
    """
    if isinstance(spec, Classes):
        return spec
    entries = _entries(spec)
    check_class_count(max(2, len(entries)))  # too many are refused before any work is spent on them
    known = {class_key(name) for name, _ in entries}
    entries += [entry for entry in _entries(background) if class_key(entry[0]) not in known]
    check_class_count(len(entries))
    names = _checked_names([name for name, _ in entries])
    forms = _checked_templates(templates)
    extra = _described(descriptions, names) if descriptions else {}

    prototypes, wordings = {}, []
    for name, (_, value) in zip(names, entries, strict=True):
        if isinstance(value, Mapping):
            wordings.append(read_wording(name, value))
        elif (items := _listed(name, value)) and not isinstance(items[0], str):
            prototypes[name] = tuple(map(float, items))
            wordings.append(Wording([], []))
        else:
            wordings.append(Wording([name], items))
        if name not in prototypes:
            wordings[-1].descriptions.extend(extra.get(name, ()))
    return Classes(names, tuple(wordings), prototypes, forms)


def class_key(name: str) -> str:
    """Names that a model cannot tell apart are the same class."""
    return _tidy(name.replace("_", " ")).casefold()


def find_class(name: str, names: Sequence[str]) -> int:
    keys = [class_key(known) for known in names]
    if class_key(name) not in keys:
        near = difflib.get_close_matches(name, names, 10, cutoff=0)
        raise UsageError(f"There is no class {name!r}. The nearest names are: {', '.join(near)}.")
    return keys.index(class_key(name))


def check_class_count(count: int) -> None:
    if count < 2:
        raise UsageError(
            f'bpre needs at least two classes to choose from, and got {count}. Name them as "gate open,gate closed", '
            "or in a file with one on each line."
        )
    if count > MAX_CLASSES:
        raise UsageError(f"There are {count:,} classes, and the limit is {MAX_CLASSES:,}.")


def _entries(spec: ClassList | ClassLists) -> Entries:
    if isinstance(spec, ClassLists):
        return [entry for part in spec.specs for entry in _entries(part)]
    if isinstance(spec, str):
        like_a_path = not set(spec) & set(",;") and ("/" in spec or spec.lower().endswith(SUFFIXES))
        is_path = like_a_path or os.path.isfile(spec)  # noqa: PTH113 (Path.is_file raises if the text is long)
        if not is_path and AS_TYPED.search(spec):
            raise UsageError("Classes with prompts of their own go in a YAML or JSON file. Give that file's name.")
        spec = Path(spec) if is_path else split_names(spec)
    if isinstance(spec, os.PathLike):
        return read_class_file(Path(spec).expanduser())
    entries = list(spec.items()) if isinstance(spec, Mapping) else [(name, None) for name in spec]
    for name, _ in entries:
        if not isinstance(name, str):
            raise UsageError(f"A class name must be text, and {name!r} is not.")
    return entries


def _tidy(text: str) -> str:
    """One spelling of text that looks the same: composed accents, single spaces, nothing invisible at either end."""
    if len(text) > 10 * MAX_PROMPT_CHARACTERS:  # splitting megabytes into words would take gigabytes
        raise _too_long(text)
    if LONE_SURROGATE.search(text):
        raise UsageError(f"{text[:60]!a} is not valid text. Write it in UTF-8.")
    return " ".join(unicodedata.normalize("NFC", text).split()).strip("\u200b\u200e\u200f\u2060\ufeff ")


def _checked_names(names: list[str]) -> tuple[str, ...]:
    seen: dict[str, str] = {}
    for number, name in enumerate(names, 1):
        if not (key := class_key(name)):
            raise UsageError(f"Class {number} has an empty name. Name it, or remove it.")
        if key in seen:
            raise UsageError(f"The class {name!r} is a duplicate of {seen[key]!r}. Remove one, or rename it.")
        seen[key] = _tidy(name)
    return tuple(seen.values())


def _checked_templates(templates: Sequence[str] | str | None) -> Sequence[str]:
    forms = [templates] if isinstance(templates, str) else list(templates or ())
    for template in forms:
        if "{}" not in template:
            raise UsageError(f'The template {template!r} has no {{}} for the class name, as in "a photo of a {{}}."')
    return forms or ENSEMBLE


def _described(descriptions: str | os.PathLike[str] | Mapping[str, Any], names: Sequence[str]) -> dict[str, list[str]]:
    entries = _entries(descriptions if isinstance(descriptions, Mapping) else Path(descriptions))
    by_key = {
        class_key(name): [text for text in _listed(name, value) if isinstance(text, str)] for name, value in entries
    }
    found = {name: by_key[class_key(name)] for name in names if by_key.get(class_key(name))}
    if not found:
        raise UsageError(f"The descriptions cover none of the classes, such as {names[0]!r}. Key them by class name.")
    if missing := [name for name in names if name not in found]:
        log.warning("%d of the classes have no descriptions, such as %r.", len(missing), missing[0])
    return found


def _listed(name: str, value: Any) -> list[Any]:
    """A class's descriptions, or the numbers of its prototype."""
    value = value.tolist() if hasattr(value, "tolist") else value
    items = [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
    if all(isinstance(item, str) for item in items):
        return [item for item in items if item.strip()]
    if len(items) > 1 and all(isinstance(item, int | float) for item in items):
        if not all(abs(item) < 1e12 for item in items) or math.hypot(*items) < 1e-12:
            raise UsageError(f"The prototype of {name!r} is zero or not finite.")
        return items
    raise UsageError(
        f"The class {name!r} must have a list of sentences, the numbers of a prototype, or {{prompts: [some words]}}."
    )


def _prompts(wording: Wording, templates: Sequence[str]) -> tuple[str, ...]:
    subjects = [_tidy(words.replace("_", " ")) for words in wording.prompts]
    prompts = (
        *(template.replace("{}", subject) for subject in subjects for template in templates),
        *map(_tidy, wording.descriptions),
    )
    if len(longest := max(prompts, key=len, default="")) > MAX_PROMPT_CHARACTERS:
        raise _too_long(longest)
    return prompts


def _too_long(prompt: str) -> UsageError:
    return UsageError(f"The prompt {prompt[:60]!r}... is too long: a model reads about 50 words. Shorten it.")
