"""What each camera starts from: the checkpoint and the examples that it would have in a run of its own."""

import logging
from collections.abc import Sequence
from pathlib import Path

from bpre.cli.evaluation.asked import Asked
from bpre.cli.footage.source import Reel
from bpre.cli.running.choices import check_examples
from bpre.runtime.classes import class_key
from bpre.runtime.classifier import PathLike
from bpre.runtime.errors import UsageError
from bpre.runtime.routine import MAIN, state_path
from bpre.runtime.sources.files import class_folders

log = logging.getLogger(__name__)


def find_states(state: PathLike | None, reels: Sequence[Reel]) -> dict[str, Path]:
    paths = {reel.name: state_path(Path(state).expanduser(), reel, MAIN, alone=True) for reel in reels} if state else {}
    found = {name: path for name, path in paths.items() if path.exists()}
    if state and not found:
        raise UsageError(f"There is no checkpoint {state}. Name one that `bpre run --state` wrote, or leave it out.")
    for name in paths.keys() - found.keys():
        log.warning("%s has no checkpoint, and starts afresh.", name)
    return found


def find_examples(asked: Asked, cameras: list[str], classes: tuple[str, ...]) -> dict[str, Path]:
    if asked.routine.examples is None:
        return {}
    examples = Path(asked.routine.examples).expanduser()
    inside, keys = class_folders(examples), set(map(class_key, classes))
    own = {name: examples / name for name in cameras if name in inside}
    if own and keys.isdisjoint(map(class_key, inside)):  # then the other cameras have no examples
        check_examples(examples, cameras, classes, asked.method)
        return own
    check_examples(examples, cameras[:1], classes, asked.method)
    return dict.fromkeys(cameras, examples)
