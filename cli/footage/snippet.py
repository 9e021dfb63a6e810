"""A candidate as it stands in the site file."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from bpre.cli.evaluation.asked import Asked
from bpre.cli.footage.candidates import Candidate, as_mapping
from bpre.cli.footage.labelled import NO_CAMERA
from bpre.runtime.classes import ENSEMBLE, Classes
from bpre.runtime.imaging.framing import FITS, Framing
from bpre.runtime.learning.method import DEFAULT_METHOD
from bpre.runtime.routine import MAIN
from bpre.runtime.sources.base import name_tag

LONGEST_NAME = 64  # of a site's camera


def site_snippet(candidate: Candidate, asked: Asked, framings: Mapping[str, Framing]) -> str:
    """A whole site file but for the sources. `framings` are the cameras' own; where they agree, one stands for all."""
    classes = candidate.words.classes
    shared: dict[str, Any] = {
        "classes": _classes(classes),
        "templates": None if classes.templates is ENSEMBLE else list(classes.templates),
        "background": asked.background,
        "min_score": asked.min_score,
        "freeze": asked.freeze,
        "every_frame": asked.routine.every_frame,
        "settings": asked.settings if asked.method == DEFAULT_METHOD else None,
    }
    shared = {key: value for key, value in shared.items() if value} | (
        {} if asked.detect_blank else {"detect_blank": False}
    )
    aims = {name_tag(camera)[-LONGEST_NAME:]: _aim(framing) for camera, framing in framings.items()}
    first, *others = aims.values()
    if others and all(other == first for other in others):
        aims = {NO_CAMERA: first}
    folder = Path(candidate.model).expanduser()
    site = {
        "model": str(folder.absolute()) if folder.is_dir() else candidate.model,
        **({"precision": asked.precision} if asked.precision else {}),
        "cameras": {camera: {"regions": {MAIN: aim | shared}} for camera, aim in aims.items()},
    }
    yaml = YAML(pure=True)
    yaml.default_flow_style, yaml.width = None, 1 << 20
    yaml.dump(_escaped(site), text := io.StringIO())
    note = f"# A site always uses {DEFAULT_METHOD}, and this was measured with {asked.method}.\n"
    return note * (asked.method != DEFAULT_METHOD) + text.getvalue()


def _classes(classes: Classes) -> Any:
    if classes.prototypes:  # in the site file itself, their numbers would be read as descriptions
        return "THE FILE OF YOUR PROTOTYPES.json"
    mapping = as_mapping(classes)
    return mapping if any(mapping.values()) else list(mapping)


def _aim(framing: Framing) -> dict[str, Any]:
    aim: dict[str, Any] = {}
    if framing.region and framing.frame_size:
        sides = 2 * framing.frame_size if framing.in_pixels else (1, 1, 1, 1)  # a site takes only fractions
        aim["box"] = [round(value / side, 5) for value, side in zip(framing.region, sides, strict=True)]
    return aim | ({} if framing.fit == FITS[0] else {"fit": framing.fit})


def _escaped(value: Any) -> Any:
    """What would command a terminal, or is invisible, is spelled out."""
    if isinstance(value, dict):
        return {_escaped(key): _escaped(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_escaped, value))
    return DoubleQuotedScalarString(value) if isinstance(value, str) and not value.isprintable() else value
