"""The video that an RTSP server describes."""

import base64
import re
from contextlib import suppress
from dataclasses import dataclass

from bpre.runtime.errors import FrameError

START_CODE = b"\0\0\0\1"
MPEG_TS = 33  # its payload type


@dataclass(frozen=True, repr=False)
class Medium:
    payload_type: int
    encoding: str  # in upper case
    parameters: dict[str, str]
    control: str
    session_control: str
    lines: list[str]

    def parameter_sets(self) -> bytes:
        """H.264's or H.265's, which some cameras send nowhere else."""
        sets = b""
        for name in ("sprop-parameter-sets", "sprop-vps", "sprop-sps", "sprop-pps"):
            for text in filter(None, self.parameters.get(name, "").split(",")):
                with suppress(ValueError):
                    sets += START_CODE + base64.b64decode(text + "==")
        return sets


def parse_sdp(text: str) -> Medium:
    session, *sections = re.split(r"(?m)^[ \t]*(?=m=)", text.replace("\r", "\n"))
    media = [medium for section in sections if (medium := _medium(section, _attribute(session, "control")))]
    if not media:
        raise FrameError("there is no video in it")
    return media[0]


def _medium(section: str, session_control: str) -> Medium | None:
    if not (first := re.match(r"m=video[ \t]+\S+[ \t]+\S+[ \t]+([0-9]{1,3})\b", section, re.IGNORECASE)):
        return None
    kind = int(first[1])
    encoding = _attribute(section, rf"rtpmap:[ \t]*{kind}\b").partition("/")[0].upper()
    pairs = (pair.partition("=") for pair in _attribute(section, rf"fmtp:[ \t]*{kind}\b").split(";"))
    return Medium(
        kind,
        encoding or ("MP2T" if kind == MPEG_TS else ""),
        {name.strip().lower(): value.strip() for name, _, value in pairs},
        _attribute(section, "control"),
        session_control,
        [line for line in map(str.strip, section.split("\n")) if re.match(r"a=(rtpmap|fmtp|framesize)", line)],
    )


def _attribute(section: str, name: str) -> str:
    found = re.search(rf"(?im)^[ \t]*a={name}:?(.*)", section)
    return found[1].strip() if found else ""
