"""What Home Assistant is told: a device for each camera, with each region's state, its picture and its corrections."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from bpre import __version__
from bpre.runtime.learning.learner import UNKNOWN
from bpre.runtime.sources.base import slug
from bpre.server.mqtt.topics import Topics
from bpre.server.sitefile.plan import USUAL_PREFIX, CameraPlan
from bpre.server.states import RegionKey

RESERVED = ("none", "unknown", "unavailable")  # Home Assistant reads these as having no state
NO_STATE = "None"


def option_of(label: str) -> str:
    """How Home Assistant shows a class."""
    return f"{label} (class)" if label.lower() in RESERVED else label


def device_id(topics: Topics, camera: str) -> str:
    return _unique_id(topics.prefix, camera)


def device(topics: Topics, name: str, camera: CameraPlan, commands: bool) -> dict[str, Any]:
    components = {}
    for region, plan in camera.regions.items():
        for role, component in _components(topics, RegionKey(name, region), plan.classes.names).items():
            if commands or "command_topic" not in component:
                identity = _unique_id(topics.prefix, name, region, role)
                components[identity] = component | {"unique_id": identity}
    # Sites may have cameras of the same name.
    shown = name if topics.prefix == USUAL_PREFIX else f"{name} ({topics.prefix.removeprefix(f'{USUAL_PREFIX}/')})"
    return {
        "device": {"identifiers": [device_id(topics, name)], "name": shown, "model": "bpre", "sw_version": __version__},
        "origin": {"name": "bpre", "sw_version": __version__},
        "availability": [{"topic": topics.status}, {"topic": topics.availability(name)}],
        "availability_mode": "all",
        "components": components,
    }


def _components(topics: Topics, key: RegionKey, labels: Sequence[str]) -> dict[str, dict[str, Any]]:
    # Of the user's labels, only reserved words come into the template, so none can be read as code.
    renamed = {label: option_of(label) for label in labels if option_of(label) != label}
    renamed |= {UNKNOWN: NO_STATE, "": NO_STATE}  # an empty payload is that of a topic which is cleared
    state = {
        "state_topic": topics.of(key, "state"),
        "value_template": f"{{{{ {json.dumps(renamed)}.get(value, value) }}}}",
        "options": list(map(option_of, labels)),
    }
    return {
        "state": {
            "platform": "sensor",
            "name": key.region,
            "device_class": "enum",
            "json_attributes_topic": topics.of(key, "attributes"),
            "json_attributes_template": "{{ value or '{}' }}",
            **state,
        },
        "picture": {
            "platform": "image",
            "name": f"{key.region} picture",
            "image_topic": topics.of(key, "picture"),
            "content_type": "image/jpeg",
        },
        "correct": {
            "platform": "select",
            "name": f"{key.region} correction",
            "command_topic": topics.of(key, "correct"),
            "entity_category": "config",
            **state,
        },
        "undo": {
            "platform": "button",
            "name": f"{key.region} undo correction",
            "command_topic": topics.of(key, "undo"),
            "entity_category": "config",
        },
    }


def _unique_id(*names: str) -> str:
    """The digest tells apart names that read alike once they are joined or reduced to ASCII."""
    return "_".join([*filter(None, map(slug, names)), hashlib.sha256(ascii(names).encode()).hexdigest()[:8]])
