"""Names for classes' folders and for files, which every disk takes, FAT and Windows' among them."""

import hashlib
import os
import re
from collections.abc import Iterable

from bpre.runtime.sources.files import JUNK

FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f\ud800-\udfff]|^[. ]|[. ]$')  # a dot in front would hide it
DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)  # Windows opens these as devices
LONGEST = 200  # bytes, which leaves room for a tag in the 255 that disks allow
LONGEST_SUFFIX = 10


def safe_name(name: str) -> str:
    stem, suffix = os.path.splitext(FORBIDDEN.sub("_", name))  # noqa: PTH122 (a name, not a path)
    if len(suffix) > LONGEST_SUFFIX:
        stem, suffix = stem + suffix, ""
    name = FORBIDDEN.sub("_", stem.encode()[: LONGEST - len(suffix.encode())].decode(errors="ignore") + suffix)
    return f"_{name}" if DEVICE.match(name) or name in JUNK else name


def folder_names(names: Iterable[str]) -> dict[str, str]:
    """A folder for each, which no other shares even on a disk that is blind to case. Earlier names choose first."""
    folders, taken = dict[str, str](), set[str]()
    for name in sorted(dict.fromkeys(names), key=lambda name: safe_name(name) != name):
        folder = safe_name(name)
        if folder.upper() in taken:
            folder += f"-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        folders[name] = folder
        taken.add(folder.upper())
    return folders
