"""What an evaluation compares: methods, each with its settings, once for each point of a sweep."""

import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from bpre.cli.evaluation.presets import RECIPES, Preset, recipe_settings
from bpre.cli.evaluation.tuning import find_method
from bpre.runtime.errors import UsageError
from bpre.runtime.learning.method import METHODS, Method

log = logging.getLogger(__name__)

BASELINE = "zero-shot"
MOST_TRIALS = 1000
Value = TypeVar("Value")


@dataclass(frozen=True)
class Trial:
    method: str
    settings: dict[str, float]  # every one of the method's
    swept: dict[str, float]  # those that tell it from the method's other trials

    @property
    def teachable(self) -> bool:
        return find_method(self.method).is_teachable

    @property
    def label(self) -> str:
        return " ".join([self.method, *(f"{name}={value:g}" for name, value in self.swept.items())])


def choose(chosen: Sequence[str], known: Sequence[str], what: str, by_name: Sequence[str] = ()) -> list[str]:
    """The names in repeated or comma-separated options, each once. `all` is every known one, but none `by_name`."""
    names = [name.strip() for option in chosen for name in option.split(",")]
    for name in names:
        if name not in (*known, *by_name, "all"):
            raise UsageError(f"There is no {what} {name!r}. Choose from: {', '.join([*known, *by_name])}, all.")
    return list(dict.fromkeys(each for name in names for each in (known if name == "all" else [name])))


def parse_sweeps(options: Sequence[str]) -> dict[str, list[float]]:
    sweeps: dict[str, list[float]] = {}
    for option in options:
        name, _, values = option.partition("=")
        try:
            sweeps.setdefault(name.strip().replace("-", "_"), []).extend(map(float, values.split(",")))
        except ValueError as error:
            raise UsageError(f"Write --sweep as NAME=NUMBER,NUMBER,... such as queue=1,3,5, not {option!r}.") from error
    return {name: list(dict.fromkeys(values)) for name, values in sweeps.items()}


def plan_trials(
    names: Sequence[str],
    settings: Mapping[str, float],
    sweeps: Mapping[str, Sequence[float]],
    recipe: str = "preset",
    preset: Preset | None = None,
) -> list[Trial]:
    """Each method over the grid of its sweeps, and zero-shot last if it was not asked for.

    A setting goes to every method that has it, or as `tda.alpha` to that one alone.
    """
    methods = [find_method(name) for name in dict.fromkeys([*names, BASELINE])]
    for key in (*settings, *sweeps):
        if not any(_own(method, {key: 0}) for method in methods):
            owner, _, name = key.rpartition(".")
            if owner and owner not in map(_prefix, names):
                raise UsageError(f"{key} is a setting of {owner!r}, which is not being evaluated. Add it to --method.")
            # This raises, and lists the settings that there are.
            find_method(owner.replace("_", "-") or names[0]).resolve({name: 0})
    if recipe not in RECIPES:
        raise UsageError(f"There are no settings called {recipe!r}. Choose from: {', '.join(RECIPES)}.")
    if recipe != "preset" and "bpre" not in names:
        raise UsageError(f"--settings {recipe} chooses the settings of the method bpre. Add --method bpre.")
    trials = []
    for method in methods:
        fixed = recipe_settings(method.name, recipe, preset) | _own(method, settings)
        grid = _own(method, sweeps)
        if math.prod(map(len, grid.values())) > MOST_TRIALS:
            raise UsageError(f"The sweep has more than {MOST_TRIALS:,} points. Sweep fewer values at a time.")
        for point in itertools.product(*grid.values()):
            swept = dict(zip(grid, point, strict=True))
            trials.append(Trial(method.name, method.resolve(fixed | swept), swept))
    return trials


def with_enough_views(trials: Sequence[Trial], views: int) -> list[Trial]:
    """A method that could only repeat zero-shot's answers is refused or, as one of `all`, left out."""
    names = dict.fromkeys(trial.method for trial in trials)
    lacks = {name: lack for name in names if (lack := find_method(name).lack_of_views(views))}
    for name, lack in lacks.items():
        if name not in METHODS or not set(METHODS) <= set(names):
            raise UsageError(lack)
        log.warning("Left out the method %s. %s", name, lack)
    return [trial for trial in trials if trial.method not in lacks]


def _own(method: Method, values: Mapping[str, Value]) -> dict[str, Value]:
    """The values that are meant for `method`. One that names it comes before one that does not."""
    shared = {name: value for name, value in values.items() if name in method.settings}
    named = {name: values[key] for name in method.settings if (key := f"{_prefix(method.name)}.{name}") in values}
    return shared | named


def _prefix(method: str) -> str:
    return method.replace("-", "_")  # as in every setting's name
