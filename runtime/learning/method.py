"""A method as the runtime sees it: graphs, and a schema of their state and settings. None of its maths."""

import difflib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bpre.runtime.errors import UsageError
from bpre.runtime.graphs import GRAPHS

DEFAULT_METHOD = "bpre-steady"
METHODS = (DEFAULT_METHOD, "bpre", "zero-shot", "tda", "dpe", "tps", "dmn-zs")
TPT = "tpt"  # it has no graphs: `bpre eval` runs it in PyTorch
NEED_VIEWS = ("tps", TPT)  # they remember nothing, and learn only from the differences between a frame's views


@dataclass(frozen=True)
class StateTensor:
    """One tensor of a state. Where it has a row for each class, that is its first axis."""

    dims: list[str | int]
    dtype: str
    written_by: str  # "step", "teach" or "runtime"
    from_text: bool
    from_examples: bool
    show: str

    @property
    def by_class(self) -> bool:
        return self.dims[:1] == ["classes"]

    def shape(self, sizes: Mapping[str, float]) -> tuple[int, ...]:
        return tuple(int(sizes[dim]) if isinstance(dim, str) else dim for dim in self.dims)


class Method:
    def __init__(self, name: str) -> None:
        if name == TPT:
            raise UsageError(f"Only bpre eval runs {TPT}, on a data set. Choose one of: {', '.join(METHODS)}.")
        if name not in METHODS:
            raise UsageError(f"There is no method {name!r}. Choose one of: {', '.join(METHODS)}.")
        schema = json.loads((GRAPHS / f"{name}.json").read_bytes())
        self.name = name
        self.state_version: int = schema["state_version"]
        self.progress: str = schema["progress"]  # the tensor that changes when something worth saving is learned
        self.slots = {key: StateTensor(**slot) for key, slot in schema["slots"].items()}
        self.sizes = tuple(schema["sizes"])  # the settings that are dimensions
        self.settings: dict[str, dict] = schema["sizes"] | schema["settings"]  # default, low, high, help

    def written_by(self, writer: str) -> list[str]:
        return [name for name, slot in self.slots.items() if slot.written_by == writer]

    def led_by_examples(self) -> list[str]:
        """What the step learns from labels in which the examples had a say."""
        return [name for name, slot in self.slots.items() if slot.from_examples]

    def graph(self, role: str) -> Path:
        return GRAPHS / f"{self.name}.{role}.onnx"

    @property
    def is_teachable(self) -> bool:
        return self.graph("teach").exists()

    def check_teachable(self) -> None:
        if not self.is_teachable:
            raise UsageError(f"The method {self.name} cannot be taught. Use {DEFAULT_METHOD}, the default.")

    def lack_of_views(self, views: int) -> str | None:
        """What to tell the user, if this many views leave the method nothing to adapt to."""
        if views > 1 or self.name not in NEED_VIEWS:
            return None
        return f"With one view, {self.name} has nothing to adapt to. Give it more, as with --views 64."

    def resolve(self, chosen: Mapping[str, float] | None = None) -> dict[str, float]:
        """Every setting: the `chosen` values, checked, and the defaults of the others."""
        values = {name: setting["default"] for name, setting in self.settings.items()}
        for name, value in (chosen or {}).items():
            if name not in values:
                guess = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(name, values, 1))
                raise UsageError(
                    f"The method {self.name} has no setting {name!r}.{guess} It has: {', '.join(values) or 'none'}."
                )
            low, high, whole = self.settings[name]["low"], self.settings[name]["high"], name in self.sizes
            if isinstance(value, str) or not low <= value <= high or (whole and value != int(value)):
                kind = "a whole number" if whole else "a number"
                raise UsageError(f"The setting {name} must be {kind} from {low:g} to {high:g}, not {value!r}.")
            values[name] = int(value) if whole else float(value)
        return values
