"""An address in pieces. Its path and query stay as they were typed, as many cameras compare them letter by letter."""

import os
import re
from dataclasses import dataclass, replace
from urllib.parse import quote, unquote_to_bytes, urljoin

from bpre.runtime.errors import FrameError

PORTS = {"http": 80, "https": 443, "rtsp": 554, "rtsps": 322, "rtmp": 1935, "rtmps": 443}
PRINTABLE = bytes(range(33, 127))
_URL = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.-]*)://(?:(?P<login>[^/?#]*)@)?"
    r"(?P<authority>(?P<host>\[[\w:.%-]+\]|[\w.~%-]+)(?::(?P<port>[0-9]{0,5}))?)(?P<target>[/?#].*)?",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True, repr=False)  # any of it may be a secret
class Place:
    scheme: str
    login: tuple[bytes, bytes] | None
    authority: str  # the host and the port, as typed
    host: str
    port: int
    target: str

    @property
    def url(self) -> str:
        """Without the user name and password."""
        return f"{self.scheme}://{self.authority}{self.target}"

    @property
    def origin(self) -> tuple[str, str, int]:
        return self.scheme, self.host, self.port

    @property
    def is_secure(self) -> bool:
        return self.scheme in ("https", "rtsps", "rtmps")

    def follow(self, link: str) -> "Place":
        """Where a redirect or a playlist leads. The password goes along to the same server only, or to its TLS port."""
        try:
            place = split_url(link) or split_url(urljoin("http://" + self.authority + self.target, link))
        except ValueError:
            place = None
        if place and not split_url(link):  # urljoin knows only some schemes
            place = split_url(self.scheme + place.url.removeprefix("http"))
        if not place or place.scheme.removesuffix("s") != self.scheme.removesuffix("s"):
            raise FrameError("it points to an address of another kind")
        is_upgrade = place.host == self.host and place.is_secure and not self.is_secure
        if not place.login and (place.origin == self.origin or is_upgrade):
            return replace(place, login=self.login)
        return place


def split_url(url: str) -> Place | None:
    if not (parts := _URL.fullmatch(url)):
        return None
    scheme = parts["scheme"].lower()
    port = int(parts["port"] or PORTS.get(scheme, 0))
    if not 0 < port < 65536:
        return None
    user, _, password = unquote_to_bytes(os.fsencode(parts["login"] or "")).partition(b":")
    login = (user, password) if parts["login"] else None
    target = quote(os.fsencode(parts["target"] or ""), PRINTABLE)  # only what no request line can hold is escaped
    host = parts["host"].strip("[]").replace("%25", "%").lower()
    return Place(scheme, login, parts["authority"], host, port, target)
