"""Which bundle to use when none is named."""

import logging
import os
from pathlib import Path

from bpre.runtime.errors import BpreError
from bpre.runtime.learning.checkpoint_file import backbone_of
from bpre.runtime.model.bundle import DEFAULT_MODEL, default_folder, is_bundle

log = logging.getLogger(__name__)

PREFERRED = (DEFAULT_MODEL, "vit-b16")  # a device that was set up with bpre 0.1 has only the second


def default_model(*checkpoints: str | os.PathLike[str]) -> str:
    """The backbone of the newest of these checkpoints that exists. With none, the best that this device has."""
    if not (found := [path for each in checkpoints if (path := Path(each).expanduser()).exists()]):
        return _best_here()
    newest = max(found, key=lambda path: path.stat().st_mtime_ns)
    if not _is_exported(backbone := backbone_of(newest)):
        raise BpreError(
            f"{newest} was learned with {backbone}, which has not been exported here. It was left untouched: "
            f"give that bundle's folder with --model, or run bpre export --backbone {backbone}"
        )
    return backbone


def _best_here() -> str:
    """On a device with no bundle it is the default, which `Bundle.open` then tells how to export."""
    every = sorted(path.name for path in default_folder(DEFAULT_MODEL).parent.glob("[!.]*") if is_bundle(path))
    best, *others = list(filter(_is_exported, PREFERRED))[:1] or every or [DEFAULT_MODEL]
    if others:
        raise BpreError(f"This device has the models {', '.join(every)}. Choose one with --model.")
    if best != DEFAULT_MODEL:
        log.info("Using %s, as %s has not been exported here.", best, DEFAULT_MODEL)
    return best


def _is_exported(backbone: str) -> bool:
    """Whether `Bundle.open` finds it by its name."""
    return is_bundle(default_folder(backbone)) or is_bundle(Path(backbone))
