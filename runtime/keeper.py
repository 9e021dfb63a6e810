"""Keeps a classifier's checkpoint current for as long as it runs."""

import logging
import os
import time
from contextlib import ExitStack
from pathlib import Path

from bpre.runtime.classifier import Classifier
from bpre.runtime.errors import BpreError
from bpre.runtime.learning.checkpoint import Checkpoint, locked

log = logging.getLogger(__name__)


class Keeper:
    """Locks the file, resumes from it if it is there, saves on `tick` when that is due, and saves on leaving the block.

    A frozen classifier only reads a checkpoint that exists, so that one file can serve many runs, or a read-only disk.
    """

    def __init__(self, classifier: Classifier, path: str | os.PathLike[str], every: float = 60.0) -> None:
        self.classifier, self.path, self.every = classifier, Path(path).expanduser().resolve(), every

    def __enter__(self) -> "Keeper":
        with ExitStack() as stack:
            self._writes = not (self.classifier.freeze and self.path.exists())
            if self._writes:
                stack.enter_context(locked(self.path))
            self._saved: Checkpoint | None = None
            if self.path.exists():
                self._saved = Checkpoint.read(self.path)
                self.classifier.resume(self._saved, self.path)
                log.info("Resumed from %s", self.path)
            self._due = time.monotonic() + self.every
            self._stack = stack.pop_all()
        return self

    def tick(self) -> None:
        """Call between frames. A save that fails is reported and tried again, as the camera matters more."""
        if time.monotonic() >= self._due:
            try:
                self._save()
            except BpreError as error:
                log.warning("%s", error)
            self._due = time.monotonic() + self.every

    def __exit__(self, *exception: object) -> None:
        with self._stack:
            self._save()

    def _save(self) -> None:
        if self._writes and (checkpoint := self.classifier.checkpoint()) != self._saved:  # spare the flash memory
            checkpoint.replace(self.path, self._saved)
            self._saved = checkpoint
