"""A user who corrects a wrong answer now and then."""

from bpre.runtime.model.model import Prepared
from bpre.runtime.pipeline.region import Region, example_id
from bpre.runtime.pipeline.workers import on_device

PER_CLASS = 5  # corrections, unless another number is asked for
SLOWNESS = 5  # frames, and seconds too, from a mistake to its correction
STEPS = (1, 2, 5, 10, 20, 50, 100, 200, 500)
MOST_BUDGETS = 4


def budgets_up_to(most: int) -> list[int]:
    return [*(step for step in STEPS if step < most), most][-MOST_BUDGETS:] if most else []


class Corrector:
    """A correction comes late, so that neither its frame nor that frame's next neighbours gain from it."""

    def __init__(self, region: Region, budget: int) -> None:
        self.made: list[tuple[int, int]] = []  # each corrected frame, and the first that came after its correction
        self._region, self._budget = region, budget
        self._mistakes: dict[str, str] = {}  # each corrected picture's id, and the answer that it got
        self._pending: tuple[Prepared, str] | None = None
        self._frame, self._time = 0, 0.0  # of the pending mistake

    def earlier_answer(self, prepared: Prepared) -> str | None:
        """The very picture that was corrected may come again, and must count as it did then."""
        return self._mistakes.get(example_id(prepared)) if self._mistakes else None

    def notice(self, prepared: Prepared, answer: str, label: str, frame: int, time: float) -> None:
        """A mistake. It is passed over while the last one is being corrected."""
        if not self._pending and len(self.made) < self._budget and not self.earlier_answer(prepared):
            self._pending, self._frame, self._time = (prepared, label), frame, time
            self._mistakes[example_id(prepared)] = answer

    def tick(self, frame: int, time: float) -> None:
        """After each frame. `time` is NaN where there is none, and starts again in each video."""
        if self._pending and frame - self._frame >= SLOWNESS and not 0 <= time - self._time < SLOWNESS:
            on_device(self._region.teach, *self._pending)
            self.made.append((self._frame, frame + 1))
            self._pending = None
