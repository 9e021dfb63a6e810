"""YAML as the same lists and pairs that JSON gives, with every value left as it was typed."""

from collections.abc import Iterator
from typing import Any

MAX_YAML_CHARACTERS = 1 << 20
MAX_YAML_VALUES = 20_000  # an alias counts as all that it stands for
MAX_YAML_DEPTH = 20


def parse_yaml(text: str) -> Any:
    """It is built from the parser's events, so that reading stops at a limit, and `no` and `007` stay text."""
    if len(text) > MAX_YAML_CHARACTERS:
        raise ValueError(f"it is over {MAX_YAML_CHARACTERS >> 20} MB, the limit for YAML; use JSON")
    documents = YamlBuilder(_events(text)).values(depth=0)
    documents = [document for document in documents if document != ""]
    if len(documents) > 1:
        raise ValueError("it holds several YAML documents; keep the one with the classes")
    return documents[0] if documents else ""


def _events(text: str) -> Iterator[Any]:
    from ruamel.yaml import YAML

    try:
        yield from YAML(typ="safe", pure=True).parse(text)
    except Exception as error:  # it raises built-in types too, as for an unknown version or a wild escape
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        place = f" at line {mark.line + 1}, column {mark.column + 1} ({problem})" if mark else ""
        raise ValueError(f"it is not valid YAML{place}") from error


class YamlBuilder:
    def __init__(self, events: Iterator[Any]) -> None:
        self.events = events
        self.count = 0
        self.anchors: dict[str, tuple[Any, int]] = {}  # a value, and how many it is made of

    def values(self, depth: int) -> list[Any]:
        """All up to the end of the list or mapping that has begun."""
        from ruamel.yaml import events

        if depth > MAX_YAML_DEPTH:
            raise ValueError("it is nested too deeply")
        values = []
        for event in self.events:
            if isinstance(event, events.CollectionEndEvent):
                break
            if not isinstance(event, events.NodeEvent):
                continue
            before, size = self.count, 1
            if isinstance(event, events.AliasEvent):
                if event.anchor not in self.anchors:
                    raise ValueError(
                        f"its alias *{event.anchor} stands for nothing; put a name that begins with * in quotes"
                    )
                value, size = self.anchors[event.anchor]
            elif isinstance(event, events.ScalarEvent):
                value = event.value
            elif isinstance(event, events.SequenceStartEvent):
                value = self.values(depth + 1)
            else:
                flat = self.values(depth + 1)
                value = tuple(zip(flat[::2], flat[1::2], strict=True))
            self.count += size
            if self.count > MAX_YAML_VALUES:
                raise ValueError(
                    f"it has over {MAX_YAML_VALUES:,} values with its aliases, the limit for YAML; use JSON"
                )
            if event.anchor:
                self.anchors[event.anchor] = value, self.count - before
            values.append(value)
        return values
