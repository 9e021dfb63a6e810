"""The text of a site's systemd unit."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bpre.runtime.errors import UsageError

HEADING = "# Written by `bpre service`."
TEMPORARY = ("/tmp", "/var/tmp")
PLAIN = re.compile(r"[\w/.,:=+@-]+", re.ASCII)
TEXT = """\
{heading} Write it again after a change of install, model, device or folders.

[Unit]
Description=bpre site
Wants=network-online.target
After=network-online.target
RequiresMountsFor={mounts}
# Never stop trying: a GPU or a disk may come late.
StartLimitIntervalSec=0

[Service]
Type=notify
User={user}
SupplementaryGroups={groups}
Environment={environment}
# For the ${{VARIABLES}} of the site file, if it has any. Keep it root's alone.
EnvironmentFile=-{secrets_file}
{before}ExecStart={command}
ExecReload=kill -HUP $MAINPID
SyslogIdentifier=bpre
Restart=always
RestartSec=10
# A first start encodes every prompt.
TimeoutStartSec=30min
TimeoutStopSec=2min
WatchdogSec=60
NoNewPrivileges=yes
PrivateTmp={private_tmp}
ProtectHome=read-only
ProtectSystem=strict
ReadWritePaths={writable}

[Install]
WantedBy=multi-user.target
"""
LOAD_DRIVER = """\
# CUDA loads nvidia-uvm through this setuid program, which NoNewPrivileges forbids. It may be missing.
ExecStartPre=-+/usr/bin/nvidia-modprobe -u -c=0
"""


@dataclass(frozen=True)
class Unit:
    """Every path is absolute."""

    name: str
    user: str
    groups: Sequence[str]
    python: Path
    site: Path
    bundle: Path
    device: str
    folders: Sequence[Path]  # that the site writes in
    cache: Path  # bpre's own folder in the user's cache
    inputs: Sequence[Path]  # what else it reads: bpre's code, and the files that stand for cameras
    environment: Mapping[str, str]
    secrets: Sequence[str]  # the names of the variables that belong in `secrets_file`

    @property
    def secrets_file(self) -> Path:
        """Out of the user's reach, as its variables also go to the command that root runs first."""
        return Path("/etc/bpre", self.name.removeprefix("bpre-")).with_suffix(".env")

    @property
    def shares_tmp(self) -> bool:
        """A private /tmp would hide what the site needs from there."""
        needed = self.python, self.bundle, self.cache, *self.folders, *self.inputs
        return any(path.is_relative_to(folder) for path in needed for folder in TEMPORARY)

    def text(self) -> str:
        # A folder inside another is not named, so that it can be moved aside and made again.
        outer = [path for path in dict.fromkeys(self.folders) if not set(path.parents) & set(self.folders)]
        variables = {**self.environment, "XDG_CACHE_HOME": self.cache.parent}
        return TEXT.format(
            heading=HEADING,
            mounts=_words([*outer, self.bundle]),
            user=self.user,
            groups=_words(self.groups),
            environment=_words(f"{name}={value}" for name, value in variables.items()),
            secrets_file=self.secrets_file,
            before=LOAD_DRIVER if self.device in ("cuda", "tensorrt") else "",
            command=self._command(),
            private_tmp="no" if self.shares_tmp else "yes",
            # The - lets it start after the cache has been deleted.
            writable=_words([*outer, f"-{self.cache}", *(TEMPORARY[:1] if self.shares_tmp else ())]),
        )

    def _command(self) -> str:
        words = [self.python, "-m", "bpre.cli", "serve", self.site, "--model", self.bundle, "--device", self.device]
        # systemd refuses some signs in a program's path, but not in arguments.
        if not PLAIN.fullmatch(str(self.python)):
            if "=" in str(self.python):  # which env would take for a variable
                raise UsageError(f"systemd cannot start {self.python}. Install bpre in a folder with no = in its name.")
            words.insert(0, "/usr/bin/env")
        return _words(words).replace("$", "$$")  # only a command has variables


def _words(values: Iterable[object]) -> str:
    return " ".join(_quoted(str(value)) for value in values)


def _quoted(text: str) -> str:
    if not text.isprintable():
        raise UsageError(f"A unit cannot hold {text!r}, which has a character that is not plain text. Rename it.")
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return text if PLAIN.fullmatch(text) else f'"{escaped}"'
