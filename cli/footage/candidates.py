"""What is compared: every wording, with every framing, on every model."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bpre.cli.evaluation.asked import Asked
from bpre.cli.footage.labelled import Footage
from bpre.cli.running.choices import choose_framings
from bpre.runtime.classes import Classes, ClassLists, class_key, find_class, read_classes, split_names
from bpre.runtime.classes.files import SUFFIXES, read_class_file
from bpre.runtime.errors import UsageError
from bpre.runtime.imaging.framing import Framing
from bpre.runtime.learning.learner import UNKNOWN

MOST_CANDIDATES = 100


@dataclass(frozen=True, eq=False)
class Words:
    title: str
    classes: Classes


@dataclass(frozen=True, eq=False)
class Aim:
    region: str
    fit: str | None
    framings: dict[str, Framing]  # by camera


@dataclass(frozen=True)
class Candidate:
    model: str
    aim: Aim
    words: Words

    def titles(self) -> dict[str, str]:
        """What tells it from the others, by the name of each option."""
        return {"words": self.words.title, "region": self.aim.region, "fit": self.aim.fit or "", "model": self.model}


def plan_candidates(asked: Asked, footage: Footage, models: list[str]) -> list[Candidate]:
    wordings, aims = _wordings(asked, footage), _aims(asked, footage)
    if len(models) * len(aims) * len(wordings) > MOST_CANDIDATES:
        raise UsageError(
            f"That makes over {MOST_CANDIDATES} things to compare. Try the words first, and then the rest."
        )
    return [Candidate(model, aim, words) for model in models for aim in aims for words in wordings]


def as_mapping(classes: Classes) -> dict[str, Any]:
    """As a class file or the site file has them. A name that stands for itself has no value."""
    mapping: dict[str, Any] = {}
    for name, wording in zip(classes.names, classes.wordings, strict=True):
        own = {} if wording.prompts == [name] else {"prompts": list(wording.prompts)}
        own |= {"descriptions": list(wording.descriptions)} if wording.descriptions else {}
        mapping[name] = list(classes.prototypes.get(name, ())) or own or None
    return mapping


def _wordings(asked: Asked, footage: Footage) -> list[Words]:
    """The classes as they are come first, so other words must beat them."""
    labels = {class_key(label): label for label in reversed(footage.labels()) if class_key(label) != UNKNOWN}
    if not asked.classes and len(labels.keys() | set(map(class_key, asked.background))) < 2:
        raise UsageError("The labels name fewer than two classes. Label some of another, or name all with --classes.")
    spec = ClassLists(asked.classes) if asked.classes else [labels[key] for key in sorted(labels)]
    given = as_mapping(read_classes(spec, background=asked.background))
    for label in labels.values():
        try:
            find_class(label, list(given))
        except UsageError as error:
            raise UsageError(f"--classes must have every label of the footage. {error}") from None

    def worded(text: str) -> Classes:
        is_template = "{}" in text
        changes = {} if is_template or not text else _changes(text, list(given))
        return read_classes(given | changes, [text] if is_template else asked.templates, asked.descriptions)

    first = "--classes" if asked.classes else "the labels"
    return [Words(text or first, worded(text)) for text in dict.fromkeys(["", *asked.words])]


def _changes(text: str, names: list[str]) -> dict[str, Any]:
    """New words for some of the classes, from `LABEL=WORDS,...` or a class file."""
    if os.path.isfile(text) or ("=" not in text and text.lower().endswith(SUFFIXES)):  # noqa: PTH113 (it may be long)
        return {names[find_class(name, names)]: value for name, value in read_class_file(Path(text).expanduser())}
    changes: dict[str, Any] = {}
    for part in split_names(f"{text.rstrip(', ')},"):
        label, _, words = part.rpartition("=")
        if not label:
            raise UsageError(
                f'--words must say which label {part!r} is for, as in --words "{names[0]}=some words,{names[1]}=more". '
                "It also takes a class file, or a template with {}."
            )
        own = changes.setdefault(names[find_class(label, names)], {"prompts": []})
        own["prompts"] += [prompt.strip() for prompt in words.split(";")]
    return changes


def _aims(asked: Asked, footage: Footage) -> list[Aim]:
    """A region that names its camera holds in all of them."""
    if asked.regions and footage.is_cropped:
        raise UsageError("An export holds only the region's part of each frame. Leave out --region.")
    own = [region for region in asked.regions if "=" in region]
    shared = dict.fromkeys(region for region in asked.regions if "=" not in region)
    cameras = list(footage.cameras)
    if stray := next((name for region in own if (name := region.rpartition("=")[0]) not in cameras), None):
        raise UsageError(f"--region is for {stray!r}, and the footage's cameras are: {', '.join(cameras)}.")
    fits: list[str | None] = [*dict.fromkeys(asked.fits)]
    return [
        Aim(region, fit, choose_framings([*own, region] if region else own, fit, cameras))
        for region in shared or [""]
        for fit in fits or [None]
    ]
