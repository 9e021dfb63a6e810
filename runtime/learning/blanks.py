"""Which classes a blank frame may be of: only those that were taught with a blank frame like it."""

import operator
from collections.abc import Iterable

from bpre.runtime.imaging.blank import Colour
from bpre.runtime.learning.examples import Example

SAME_COLOUR = 32  # levels of 255 in each channel, as a camera's gain moves its black
SAME_LOOK = 0.95  # a cosine


def taught_labels(examples: Iterable[Example], colour: Colour, embeddings: memoryview) -> set[str]:
    """`colour` and `embeddings` (views, width) are the blank frame's."""
    return {example.label for example in examples if _is_like(example, colour, embeddings)}


def _is_like(example: Example, colour: Colour, embeddings: memoryview) -> bool:
    if example.merged:  # format 1 kept no colours
        taught, seen = memoryview(example.embedding).cast("f"), embeddings.cast("B").cast("f")
        return sum(map(operator.mul, taught, seen)) >= SAME_LOOK
    # To an encoder, black and white look much alike.
    return example.blank is not None and max(map(abs, map(operator.sub, example.blank, colour))) <= SAME_COLOUR
