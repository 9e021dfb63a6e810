"""A labelled example, as a record. All that a state has been taught is a function of its records."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from bpre.runtime.imaging.blank import Colour


@dataclass(frozen=True)
class Example:
    id: str  # a digest of the pixels that the model saw, so an image has one id whatever its label
    label: str
    embedding: bytes = field(repr=False)  # float32 (width)
    origin: str | None = None  # the file that it came from, if it came from one
    folder: str | None = None  # the folder of class folders that it stays or goes with
    merged: tuple[str, ...] = ()  # format 1 kept a class's examples as one: their ids. `embedding` is then their mean
    blank: Colour | None = None  # its frame's colour, if that showed nothing else
    aliases: tuple[str, ...] = field(default=(), compare=False)  # its ids under other fits, if known. Never stored

    @property
    def images(self) -> int:
        return len(self.merged) or 1


def with_examples(examples: Iterable[Example], added: Iterable[Example]) -> tuple[Example, ...]:
    """`added` go last, in place of any with their ids. One that keeps its label keeps its place."""
    by_id = {example.id: example for example in examples}
    for example in added:
        if example.id in by_id and by_id[example.id].label != example.label:
            del by_id[example.id]
        by_id[example.id] = example
    return tuple(by_id.values())


def not_replaced(before: Sequence[Example], after: Sequence[Example]) -> list[Example]:
    """`before`, without those whose images stand for the same class in `after`, even in another form.

    They take one when a file is seen under a new fit, and when a folder's images take the place of their merged record.
    """
    images = {(image, each.label) for each in after for image in (each.id, *each.aliases)}
    return [each for each in before if not all((image, each.label) in images for image in each.merged or [each.id])]
