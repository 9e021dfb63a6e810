"""What a region has learned, off the device. It describes itself, so it can be read without its method or model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bpre.runtime.backends.tensor import DTYPES
from bpre.runtime.classes import class_key
from bpre.runtime.errors import BpreError
from bpre.runtime.imaging.framing import WHOLE, Framing
from bpre.runtime.learning.examples import Example


@dataclass(frozen=True)
class StoredTensor:
    dtype: str
    shape: tuple[int, ...]
    data: bytes = field(repr=False)

    def values(self) -> memoryview:
        return memoryview(self.data).cast(DTYPES[self.dtype][1], self.shape)


@dataclass(frozen=True)
class Checkpoint:
    backbone: str
    weights: str  # the identity of the weights, whatever their precision
    method: str
    state_version: int  # of the method
    settings: dict[str, int | float]  # those that the user chose, and the sizes
    classes: dict[str, str]  # each name, in order, with the digest of its prompts
    state: dict[str, StoredTensor]
    examples: tuple[Example, ...] = ()
    taught_is_stale: bool = False  # examples have come since `state` was copied, so all must be taught again
    # What teaching had written when format 1 was left, and the classes of its rows. Merged examples are taught by it.
    inherited: dict[str, StoredTensor] = field(default_factory=dict)
    inherited_classes: dict[str, str] = field(default_factory=dict)
    framing: Framing = WHOLE
    camera: str | None = None  # the one that it watched last
    watched_until: dict[str, str] = field(default_factory=dict)  # format 1's place in each watched folder

    def tensor(self, name: str) -> memoryview:
        return self.state[name].values()

    def check_fits(self, path: Path, weights: str, backbone: str, method: str, classes: Mapping[str, str]) -> None:
        """Refuse this checkpoint, read from `path`, unless a run with the other arguments can go on from it."""
        if self.weights != weights and self.backbone != backbone:
            cause = f"the model {self.backbone}, not {backbone}"
        elif self.weights != weights:
            cause = f"other weights ({self.backbone} {self.weights[:8]}, not {backbone} {weights[:8]})"
        elif self.method != method:
            cause = f"the method {self.method}, not {method}"
        elif len(self.classes_missing_from(classes)) == len(self.classes):
            cause = f"other classes ({', '.join(list(self.classes)[:5])})"
        else:
            return
        raise BpreError(f"{path} was learned with {cause}. It was left untouched: use the same, or name another file.")

    def classes_missing_from(self, classes: Mapping[str, str]) -> list[str]:
        keys = set(map(class_key, classes))
        return [name for name in self.classes if class_key(name) not in keys]
