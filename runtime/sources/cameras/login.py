"""Basic and digest authentication (RFC 7617, 7616 and 2069), for HTTP and RTSP alike.

The HTTP libraries answer only a reply's first challenge, and know nothing of RTSP.
"""

import base64
import hashlib
import os
import re
from collections import Counter
from dataclasses import dataclass

HASHES = {
    "SHA512256": "sha512_256",
    "SHA512": "sha512",
    "SHA256": "sha256",
    "SHA1": "sha1",
    "SHA": "sha1",
    "MD5": "md5",
}
MOST_TRIES = 2  # of one kind of challenge in a row, if the camera says that only the nonce was at fault
_WORD = re.compile(r'([\w-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"?|([^\s,]*)))?')


@dataclass(frozen=True, repr=False)
class Challenge:
    scheme: str  # in lower case, as the names of the parameters are
    parameters: dict[str, str]

    @property
    def algorithm(self) -> str:
        return re.sub(r"\W|_", "", self.parameters.get("algorithm") or "MD5").upper()

    @property
    def kind(self) -> str:
        return self.algorithm if self.scheme == "digest" else self.scheme

    @property
    def rank(self) -> int | None:
        """The lower, the stronger. None for one that cannot be answered."""
        name = self.algorithm.removesuffix("SESS")
        if self.scheme == "digest" and name in HASHES and "nonce" in self.parameters:
            return list(HASHES).index(name)
        return len(HASHES) if self.scheme == "basic" else None


def parse_challenges(headers: list[str]) -> list[Challenge]:
    """A header may hold several."""
    found: list[Challenge] = []
    for word in (word for header in headers for word in _WORD.finditer(header)):
        name, quoted, bare = word.groups()
        if quoted is None and bare is None:
            found.append(Challenge(name.lower(), {}))
        elif found:
            found[-1].parameters[name.lower()] = bare if quoted is None else re.sub(r"\\(.)", r"\1", quoted)
    return found


class Login:
    """Answers one server's challenges, the strongest first. Some cameras offer kinds that they then refuse."""

    def __init__(self, user: bytes, password: bytes) -> None:
        self._user, self._password = user.decode("latin-1"), password.decode("latin-1")
        self._challenge: Challenge | None = None
        self._tries: Counter[str] = Counter()
        self._uses = 0

    def volunteer(self) -> bool:
        """Send Basic from now on, as curl does, to a server that has never asked. False if it has."""
        return not self._challenge and self.refused([])

    def accepted(self) -> None:
        self._tries.clear()

    def refused(self, headers: list[str]) -> bool:
        """Take note of a refusal's challenges. False if there is nothing left to try."""
        offered = [each for each in parse_challenges(headers) if each.rank is not None]
        if not offered and not self._challenge:  # some cameras expect Basic without asking for it
            offered = [Challenge("basic", {})]
        if self._challenge and not self._tries:  # what has worked so far comes first
            offered = [each for each in offered if each.kind == self._challenge.kind] or offered
        for challenge in sorted(offered, key=lambda each: each.rank or 0):
            is_stale = challenge.parameters.get("stale", "").lower() == "true"
            if self._tries[challenge.kind] < (MOST_TRIES if is_stale else 1):
                self._tries[challenge.kind] += 1
                self._challenge, self._uses = challenge, 0
                return True
        return False

    def headers(self, method: str, uri: str) -> dict[str, str]:
        if not self._challenge:
            return {}
        if self._challenge.scheme == "basic":
            pair = f"{self._user}:{self._password}".encode("latin-1")
            return {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}
        return {"Authorization": f"Digest {self._digest(self._challenge, method, uri)}"}

    def _digest(self, challenge: Challenge, method: str, uri: str) -> str:
        def digest(*parts: str) -> str:
            name = HASHES[challenge.algorithm.removesuffix("SESS")]
            return hashlib.new(name, ":".join(parts).encode("latin-1")).hexdigest()

        self._uses += 1
        given, is_session = challenge.parameters, challenge.algorithm.endswith("SESS")
        realm, nonce, count, own_nonce = (
            given.get("realm", ""),
            given["nonce"],
            f"{self._uses:08x}",
            os.urandom(8).hex(),
        )
        qop = next(
            (each for each in ("auth", "auth-int") if each in re.findall(r"[\w-]+", given.get("qop", "").lower())), None
        )
        key = digest(self._user, realm, self._password)
        if is_session:
            key = digest(key, nonce, own_nonce)
        request = digest(method, uri, digest("")) if qop == "auth-int" else digest(method, uri)
        proof = digest(key, nonce, count, own_nonce, qop, request) if qop else digest(key, nonce, request)

        quoted = {"username": self._user, "realm": realm, "nonce": nonce, "uri": uri, "response": proof}
        bare = {"algorithm": given["algorithm"]} if given.get("algorithm") else {}
        if given.get("userhash", "").lower() == "true":
            quoted["username"], bare["userhash"] = digest(self._user, realm), "true"
        if "opaque" in given:
            quoted["opaque"] = given["opaque"]
        if qop or is_session:
            quoted["cnonce"] = own_nonce
        if qop:
            bare |= {"qop": qop, "nc": count}
        fields = {name: '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"' for name, value in quoted.items()} | bare
        return re.sub(r"[\r\n]", "", ", ".join(f"{name}={value}" for name, value in fields.items()))
