"""The status line and headers of an HTTP or RTSP reply, read as forgivingly as a browser does."""

import io
import re
from dataclasses import dataclass
from http import HTTPStatus

from bpre.runtime.errors import FrameError
from bpre.runtime.sources.cameras.messages import RefusedError

LARGEST_HEAD = 64 << 10
MOST_REDIRECTS = 10
REDIRECTS = (301, 302, 303, 307, 308)
_STATUS = re.compile(r"(?:(?:HTTP|RTSP)(?:/[0-9.]*)?|ICY)\s+([0-9]{3})", re.IGNORECASE)


@dataclass(frozen=True, repr=False)
class Head:
    first_line: str
    fields: list[tuple[str, str]]  # names in lower case

    @property
    def status(self) -> int:
        """0 if this is no reply."""
        found = _STATUS.match(self.first_line)
        return int(found[1]) if found else 0

    @property
    def length(self) -> int | None:
        text = self.get("content-length")
        return int(text) if len(set(self.all("content-length"))) == 1 and re.fullmatch("[0-9]{1,18}", text) else None

    def all(self, name: str) -> list[str]:
        return [value for key, value in self.fields if key == name]

    def get(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    def failure(self) -> FrameError:
        phrase = next((f" {known.phrase}" for known in HTTPStatus if known == self.status), "")
        kind = RefusedError if self.status in (401, 403) else FrameError
        return kind(f"the server answered {self.status}{phrase}")


def read_head(wire: io.BufferedIOBase, first_line: str = "") -> Head:
    fields: list[tuple[str, str]] = []
    room = LARGEST_HEAD
    while raw := wire.readline(room):
        if not (room := room - len(raw)):
            raise FrameError(f"its reply has more than {LARGEST_HEAD >> 10} KB of headers")
        line = re.sub(r"[\0-\x1f]", " ", raw.decode("latin-1")).strip(" ")
        name, colon, value = line.partition(":")
        if not first_line:
            first_line = line
        elif not line:
            break
        elif raw.startswith((b" ", b"\t")) and fields and not re.match(r"[\w-]+:", line):
            fields[-1] = fields[-1][0], f"{fields[-1][1]} {line}"
        elif colon:
            fields.append((name.strip().lower(), value.strip(" ")))
    if not first_line:
        raise ConnectionResetError
    return Head(first_line, fields)
