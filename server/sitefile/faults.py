"""What is wrong with a site, and where. A message never quotes a value, which may be a password."""

import difflib
import typing
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from bpre.runtime.errors import BpreError, DeviceAwayError, UsageError
from bpre.runtime.sources.urls import hide_secrets

Keys = tuple[str | int, ...]  # the way from the top of the file to a value
MOST_SHOWN = 10
WORDING = {  # for pydantic's kinds of error, where its own words speak of Python or give no fix
    "missing": "This key is needed. Add it.",
    "model_type": "This must be keys with values, each indented on a line of its own, as in `name: value`.",
    "dict_type": "This must be names with their settings, as in `name:` with the settings indented below. No dashes.",
    "list_type": "This must be a list, as in [a, b].",
    "string_type": "This must be one piece of text. Put it in quotes.",
    "float_parsing": "This must be a number, with no unit and with a point for decimals, as in 0.5.",
    "float_type": "This must be a number, as in 0.5.",
    "int_parsing": "This must be a whole number.",
    "bool_parsing": "This must be true or false.",
    "string_pattern_mismatch": "This must be WIDTHxHEIGHT, as in 1280x720.",
}


@dataclass(frozen=True)
class Fault:
    keys: Keys
    message: str
    line: int | None = None  # if it is known already

    def __str__(self) -> str:
        place = ".".join(hide_secrets(key)[:80] for key in self.keys if isinstance(key, str))
        return f"{place}: {self.message}" if place else self.message


class FaultyError(UsageError):
    def __init__(self, faults: Sequence[Fault], text: str | None = None) -> None:
        super().__init__(text or "\n".join(map(str, faults[:MOST_SHOWN])))
        self.faults = faults


class Faults(list[Fault]):
    """Gathers them, so that one run tells of all."""

    @contextmanager
    def at(self, *keys: str) -> Iterator[None]:
        try:
            yield
        except DeviceAwayError:  # no fault of the site's
            raise
        except BpreError as error:
            self.append(Fault(keys, str(error)))


def from_validation(errors: Sequence[Mapping[str, Any]], model: type[BaseModel] | None) -> list[Fault]:
    """`errors` are pydantic's, of `model`."""
    faults = []
    for error in errors:
        keys, message = tuple(error["loc"]), WORDING.get(error["type"]) or f"{error['msg']}."
        if error["type"] == "extra_forbidden" and model:
            message = _unknown_key(str(keys[-1]), _keys_at(model, keys[:-1]))
        faults.append(
            Fault(keys, message.replace("Input should", "This must").replace("Dictionary should", "This must"))
        )
    return faults


def _unknown_key(key: str, known: Sequence[str]) -> str:
    if near := difflib.get_close_matches(key.lower(), known, 1):
        return f"There is no such key. Did you mean {near[0]}?"
    return f"There is no such key here. Check its indentation, or use one of: {', '.join(known)}."


def _keys_at(model: Any, keys: Keys) -> list[str]:
    for key in keys:
        if key in getattr(model, "model_fields", ()):
            model = model.model_fields[key].annotation
        else:  # a camera's or a region's name
            model = typing.get_args(model)[1]
        while typing.get_origin(model) not in (None, dict):  # optional, or annotated
            model = typing.get_args(model)[0]
    return list(model.model_fields)
