"""How closely an encoder, as this device runs it, agrees with PyTorch."""

import math
import operator
from typing import Any, NamedTuple

from bpre.runtime.model.bundle import Variant


def cosines(a: Any, b: Any) -> list[float]:
    """Row by row, for two float buffers (rows, width). A row that is zero or not finite scores 0."""
    found = []
    for x, y in zip(a.tolist(), b.tolist(), strict=True):
        length = math.hypot(*x) * math.hypot(*y)
        found.append(sum(map(operator.mul, x, y)) / length if 0 < length < math.inf else 0.0)
    return found


class Agreement(NamedTuple):
    mean: float
    worst: float

    @staticmethod
    def between(found: Any, expected: Any) -> "Agreement":
        values = cosines(found, expected)
        return Agreement(sum(values) / len(values), min(values))

    def shortfall(self, variant: Variant) -> str | None:
        """Why the variant may not run, or None if it may."""
        if self.mean >= variant.mean_cosine and self.worst >= variant.worst_cosine:
            return None
        return (
            f"it disagrees with PyTorch on the probes (cosine {self.mean:.6f} on average and {self.worst:.6f} "
            f"at worst, where it needs {variant.mean_cosine:g} and {variant.worst_cosine:g})"
        )
