"""What `bpre eval` was asked for on the command line."""

from dataclasses import dataclass
from pathlib import Path

from bpre.runtime.routine import Routine
from bpre.runtime.sources.base import Reading


@dataclass(frozen=True)
class Asked:
    """Each field is the option of about the same name. `cli/evaluate.py` says which suit only one kind of data."""

    data: Path
    labels: Path | None
    images: Path | None
    classes: list[str]
    words: list[str]
    models: list[str]
    regions: list[str]
    fits: list[str]
    templates: list[str]
    descriptions: Path | None
    background: list[str]
    methods: list[str]
    settings: dict[str, float]  # --set
    min_score: float
    detect_blank: bool
    freeze: bool
    device: str
    precision: str | None
    views: int | None
    seed: int
    corrections: int | None
    routine: Routine
    reading: Reading
    orders: list[str]
    seeds: int
    shots: int
    sweeps: list[str]
    preset: str | None
    recipe: str  # --settings
    text: str | None
    as_json: bool
    answers: Path | None
    logits: Path | None
    report: Path | None

    @property
    def method(self) -> str:
        """Footage has only one."""
        return self.methods[0]
