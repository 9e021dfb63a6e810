"""A backup is a site in a folder of its own, so it has no format, and to restore it is to copy it."""

import copy
import hashlib
import logging
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from bpre.runtime.backends.triton.address import TritonAddress, is_triton
from bpre.runtime.errors import BpreError, UsageError
from bpre.runtime.sources.cameras.address import Webcam, is_address
from bpre.runtime.sources.cameras.trust import FINGERPRINT
from bpre.runtime.storage import PRIVATE, sync_folder
from bpre.server.errors import ConflictError
from bpre.server.sitefile.document import Document, Values
from bpre.server.sitefile.file import Edition, SiteFile
from bpre.server.sitefile.plan import SitePlan, is_class_file, locate, read_section
from bpre.server.sitefile.schema import SiteSection
from bpre.server.stores.copies import copy_data, copy_file
from bpre.server.stores.folder import PRIVATE_FOLDER
from bpre.server.variables import from_environment

log = logging.getLogger(__name__)

PEM_KEYS = ("ca", "certificate", "key")


class UnplannedFile(SiteFile):
    """Only its keys are checked, as a nightly backup has none of the site's variables, and needs no camera."""

    def check(self, document: Document, new_passwords: Mapping[str, str] | None = None) -> SitePlan:
        section = read_section(document.values)
        self._data = locate(self.folder, section.data)
        return SitePlan(section, {}, None, None)


def back_up(path: Path, target: Path) -> None:
    """`target` appears whole or not at all."""
    file = UnplannedFile(path)
    edition = file.load(file.read())
    if os.path.lexists(target):
        raise UsageError(f"{target} is there already, and was left as it is. Name a new folder.")
    if not file.data.is_dir():
        raise BpreError(f"There is no data folder {file.data}. Serve the site first, and back it up as the same user.")
    try:
        target.parent.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".part", ".bpre-backup-", target.parent) as scratch:
            (staged := Path(scratch, "site")).mkdir(PRIVATE_FOLDER)
            _copy_site(file, edition, staged)
            if file.read() != edition.stored:  # an edit may also change passwords and move examples
                raise ConflictError(f"{path} was edited meanwhile, so no backup was made. Run this again.")
            for each in (*staged.rglob("*"), staged):
                each.chmod(PRIVATE_FOLDER if each.is_dir() else PRIVATE)
                sync_folder(each)
            staged.rename(target)
        sync_folder(target.parent)
    except OSError as error:
        raise BpreError(
            f"No backup was made: {error}. Run this as the site's user, with a folder that it can write and has room."
        ) from error
    _tell_what_is_left_out(edition, file.data)


def _copy_site(file: SiteFile, edition: Edition, staged: Path) -> None:
    """What lies outside the site's folder comes inside, and the copy of the site file names it there."""
    section, values = edition.plan.section, copy.deepcopy(edition.document.values)
    data = section.data
    if not _is_inside(data):
        data = values["data"] = SiteSection().data
    copy_data(file.data, staged / data)
    for holder, key in list(_file_names(section, values, file.folder)):
        source = locate(file.folder, name := holder[key])
        if not source.is_file():
            log.warning("%s is missing, so the backup lacks it too.", source)
            continue
        if not _is_inside(name):
            tag = hashlib.sha256(bytes(source.parent)).hexdigest()[:8]  # as two files may have one name
            name = holder[key] = f"files/{tag}/{source.name}"
        copy_file(source, staged / name)
    is_same = values == edition.document.values
    stored = edition.stored if is_same else file.encode(edition.document.edited(values), edition)
    (staged / file.path.name).write_bytes(stored)


def _is_inside(name: str) -> bool:
    return not (name.startswith("~") or Path(name).is_absolute() or ".." in Path(name).parts)


def _file_names(section: SiteSection, values: Values, folder: Path) -> Iterator[tuple[Any, str | int]]:
    """Where `values` names a class file or a PEM file: the mapping or list, and the key."""
    for part in ("http", "mqtt", "webhook"):
        yield from ((values[part], key) for key in PEM_KEYS if getattr(getattr(section, part), key, None))
    for name, camera in section.cameras.items():
        typed = values["cameras"][name]
        for number, trusted in enumerate(camera.trust):
            if not FINGERPRINT.fullmatch(trusted):
                yield (typed, "trust") if isinstance(typed["trust"], str) else (typed["trust"], number)
        for key, region in camera.regions.items():
            if isinstance(region.classes, str) and is_class_file(folder, region.classes):
                yield typed["regions"][key], "classes"


def _tell_what_is_left_out(edition: Edition, data: Path) -> None:
    if names := from_environment(edition.document.values, data):
        log.info("Not in the backup: the variables %s.", ", ".join(names))
    with suppress(UsageError):  # a backup is made even of a site that cannot start
        if is_triton(device := edition.plan.section.device) and TritonAddress.parse(device).files:
            log.info("Not in the backup: the certificates that `device` names.")
    for name, camera in edition.plan.section.cameras.items():
        if (source := (camera.source or "").strip()) and not (is_address(source) or Webcam.parse(source)):
            log.info("Not in the backup: the files that the camera %s reads.", name)
