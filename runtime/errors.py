"""Failures that a user can mend. Each message names the cause and the fix."""

import importlib
from types import ModuleType


class BpreError(Exception):
    """Anything bpre refuses or cannot do. The command exits with 1."""


class UsageError(BpreError, ValueError):
    """An argument that can never work. The command exits with 2."""


class FrameError(BpreError):
    """One frame that cannot be read or classified. It teaches nothing, and a stream goes on."""


class DamagedBundleError(BpreError):
    """A bundle's file that is not what was exported. It is for the user to mend, not to be worked around."""


class DeviceAwayError(BpreError):
    """The server that runs the encoders has failed a call. Nothing was learned, and the same call may pass later."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise BpreError(
            f"{error.name} is not installed. Install bpre with the '{extra}' extra: "
            f'in its checkout, run pip install ".[{extra}]"'
        ) from error
