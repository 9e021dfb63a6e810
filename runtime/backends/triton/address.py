"""A Triton server, as a device's name gives it: triton://HOST:PORT, or tritons://HOST:PORT?ca=FILE with TLS."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from bpre.runtime.errors import UsageError

GRPC_PORT = 8001
TIMEOUT = 10.0  # seconds
LONGEST_TIMEOUT = 50.0  # a site whose device is silent for a minute counts as stuck
PEM_KEYS = ("ca", "certificate", "key")
FORM = re.compile(r"triton(s?)://([\w.-]{1,253}|\[[0-9a-f:.]{2,45}\])(?::(\d{1,5}))?/?(?:\?(.*))?", re.I | re.A)


def is_triton(device: str) -> bool:
    """Whether it is meant as one. It may still be mistyped."""
    return device.lower().startswith("triton")


@dataclass(frozen=True)
class TritonAddress:
    host: str
    port: int
    has_tls: bool
    timeout: float  # for each call
    ca: Path | None = None
    certificate: Path | None = None
    key: Path | None = None

    @staticmethod
    def parse(text: str, folder: Path = Path()) -> "TritonAddress":
        """Its files are relative to `folder`."""
        found = FORM.fullmatch(text)
        if not found or not 0 < (port := int(found[3] or GRPC_PORT)) < 65536:
            raise UsageError(
                "Name a Triton server as triton://HOST:PORT, or with TLS as tritons://HOST:PORT, with no user or path. "
                f"The port is its gRPC port, {GRPC_PORT} by default."
            )
        options = _options(found[4] or "")
        timeout = _seconds(options.pop("timeout")) if "timeout" in options else TIMEOUT
        if options and not found[1]:
            raise UsageError("Certificates are for TLS. Begin the device's name with tritons in place of triton.")
        if "key" in options and "certificate" not in options:
            raise UsageError("The device has a key and no certificate. Give both.")
        # Not Path.expanduser, which raises for a user that does not exist.
        files = {name: (folder / os.path.expanduser(file)).absolute() for name, file in options.items()}  # noqa: PTH111
        return TritonAddress(found[2].lower(), port, bool(found[1]), timeout, **files)

    @property
    def shown(self) -> str:
        return f"triton{'s' * self.has_tls}://{self.host}:{self.port}"

    @property
    def files(self) -> dict[str, Path]:
        return {name: path for name in PEM_KEYS if (path := getattr(self, name))}

    def __str__(self) -> str:
        """It parses to the same from any folder."""
        options = [f"{name}={quote(os.fsencode(path))}" for name, path in self.files.items()]
        options += [f"timeout={self.timeout}"] * (self.timeout != TIMEOUT)
        return f"{self.shown}?{'&'.join(options)}" if options else self.shown


def _options(query: str) -> dict[str, str]:
    options = {}
    for name, _, value in (pair.partition("=") for pair in query.split("&") if pair):
        value = unquote(value, errors="surrogateescape")
        if name not in (*PEM_KEYS, "timeout") or name in options or not value or "\0" in value:
            raise UsageError("A Triton device takes timeout, ca, certificate and key, each once and with a value.")
        options[name] = value
    return options


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= LONGEST_TIMEOUT:
        raise UsageError(f"A Triton device's timeout is a number of seconds, above 0 and at most {LONGEST_TIMEOUT:g}.")
    return seconds
