"""Keeps a running site and its file the same, whichever is changed."""

import copy
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bpre.runtime.errors import BpreError, DeviceAwayError
from bpre.server.errors import ConflictError
from bpre.server.site import Site
from bpre.server.sitefile.document import Values
from bpre.server.sitefile.faults import FaultyError
from bpre.server.sitefile.file import Edition, SiteFile
from bpre.server.sitefile.passwords import read_passwords, write_passwords
from bpre.server.work import WorkLine

log = logging.getLogger(__name__)

NEED_A_RESTART = ("model", "device", "precision", "data", "http", "save_every")
# Changes the values in place, and returns the passwords that they now refer to.
Edit = Callable[[Values], Mapping[str, str] | None]


class Editor:
    """`reload` and `edit` run in `line`. `fault` is why the file as it stands is not what runs."""

    def __init__(self, file: SiteFile, edition: Edition, site: Site) -> None:
        self.file, self.edition, self._site = file, edition, site
        self.line = WorkLine("edits of the site")
        self.fault: str | None = None
        self._first = edition.plan.section
        self._glimpsed = self._tried = edition.stored
        self._awaits_device = False  # the file's new prompts could not be encoded
        self._run(edition)

    def poll(self, force: bool = False) -> None:
        """Reload a file that has changed and then stayed so since the last call, as an editor may still be writing."""
        try:
            stored = self.file.read()
        except BpreError:
            stored = b""
        if self._awaits_device and not self._site.model.outage:
            self._awaits_device, force = False, True
        is_due = force or (stored == self._glimpsed != self._tried)
        self._glimpsed = stored
        if is_due:
            self._tried = stored
            try:
                self.line.submit(self.reload, force)
            except BpreError:  # the line is full, and the next call tries again
                self._tried = self.edition.stored

    def reload(self, force: bool = False) -> None:
        """With `force`, the class files and certificates that it names are read again even if it is the same."""
        try:
            stored = self.file.read()
            if is_new := force or stored != self.edition.stored:
                self._run(self.file.load(stored))
            was_faulty, self.fault = self.fault, None
            if is_new or was_faulty:
                self._tell_of_reload()
        except BpreError as error:
            self.fault, self._awaits_device = str(error), isinstance(error, DeviceAwayError)
            log.warning("%s\nThe site goes on as it was.", error)

    def edit(self, keys: Sequence[str], change: Edit, revision: str | None = None) -> None:
        """Change what is under `keys`, in the file and in the site, wholly or not at all."""
        seen = self.edition
        if self.file.read() != seen.stored:
            self.reload()
            if self.fault:
                raise ConflictError(f"The site file has been edited, and must be mended first. {self.fault}")
        old = self.edition
        is_overtaken = _under(seen.document.values, keys) != _under(old.document.values, keys)
        if is_overtaken or revision not in (None, old.revision):
            raise ConflictError("The site file has been edited meanwhile. Look at it as it is now, and try again.")
        values = copy.deepcopy(old.document.values)
        passwords = change(values) or {}
        if values == old.document.values:
            return
        document = old.document.edited(values)
        new = Edition(self.file.encode(document, old), document, self.file.check(document, passwords))
        prototypes = self._site.roster.prepare(new.plan)
        known = {**read_passwords(self.file.data), **passwords}
        write_passwords(self.file.data, known)
        self.file.replace(old, new)
        self.edition = new
        self._site.apply(new.plan, prototypes)
        write_passwords(self.file.data, {name: value for name, value in known.items() if name in document.text})

    def _run(self, edition: Edition) -> None:
        try:
            prototypes = self._site.roster.prepare(edition.plan)
        except FaultyError as error:
            raise self.file.located(error, edition.document) from None
        self.edition = edition
        self._site.apply(edition.plan, prototypes)

    def _tell_of_reload(self) -> None:
        log.info("Reloaded %s.", self.file.path)
        section = self.edition.plan.section
        if waiting := [key for key in NEED_A_RESTART if getattr(section, key) != getattr(self._first, key)]:
            log.warning("The change to %s takes effect at the next start.", " and ".join(waiting))


def _under(values: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        values = values.get(key) if isinstance(values, dict) else None
    return values
