"""What was asked for on the command line."""

from dataclasses import dataclass
from pathlib import Path

from bpre.runtime.routine import Routine
from bpre.runtime.sources.base import Reading


@dataclass(frozen=True)
class Asked:
    """Each field is the option of the same name."""

    classes: list[str]
    words: list[str]
    models: list[str]
    regions: list[str]
    fits: list[str]
    templates: list[str]
    descriptions: Path | None
    background: list[str]
    method: str
    settings: dict[str, float]
    min_score: float
    detect_blank: bool
    freeze: bool
    device: str
    precision: str | None
    views: int
    seed: int
    corrections: int | None
    routine: Routine
    reading: Reading
