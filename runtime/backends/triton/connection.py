"""Calls to a Triton server, on the gRPC stubs of NVIDIA's client. Each has a deadline, and can be given up sooner."""

import atexit
import functools
import os
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from bpre.runtime.backends.triton.address import TritonAddress
from bpre.runtime.errors import BpreError, DeviceAwayError, require

GLANCE = 0.1  # seconds between looks at whether anyone still waits for a call
LAST_CHANCE = 1.0  # seconds that a call may take even so, so that a healthy server finishes the frame in hand
LONGEST_DETAIL = 300  # characters of the server's own words
PREAMBLE = re.compile(r"^failed to connect to all addresses; last error: \w+: \S+ ")  # gRPC's, before the cause
CHANNEL_OPTIONS = {
    "grpc.enable_http_proxy": 0,  # frames go only where the user said
    "grpc.initial_reconnect_backoff_ms": 500,
    "grpc.max_reconnect_backoff_ms": 2000,  # it would grow to two minutes
    "grpc.keepalive_time_ms": 10_000,  # so that a connection to a machine that has lost power ends
    "grpc.keepalive_timeout_ms": 20_000,
}
GRPC_SETTINGS = {
    "GRPC_VERBOSITY": "NONE",  # or it prints each failed handshake
    "GRPC_DNS_RESOLVER": "native",  # its own resolver knows no .local names
    "GRPC_ENABLE_FORK_SUPPORT": "0",  # no child of ours calls it
}


@functools.cache
def client() -> ModuleType:
    """NVIDIA's `tritonclient.grpc`, of which only the generated messages and stubs are used."""
    for name, value in GRPC_SETTINGS.items():
        os.environ.setdefault(name, value)
    require("grpc", "triton")
    return require("tritonclient.grpc", "triton")


class TritonConnection:
    """For any thread. It connects again by itself, and `breaks` counts the times that it has been cut."""

    def __init__(self, address: TritonAddress) -> None:
        self.address, self.breaks, self.messages = address, 0, client().service_pb2
        self._grpc = grpc = client().grpc
        self._is_connected, self._exiting = False, threading.Event()
        target, options = f"dns:///{address.host}:{address.port}", list(CHANNEL_OPTIONS.items())
        if address.has_tls:
            key = address.key or address.certificate  # one file may hold both
            credentials = grpc.ssl_channel_credentials(*map(_read_pem, (address.ca, key, address.certificate)))
            self._channel = grpc.secure_channel(target, credentials, options)
        else:
            self._channel = grpc.insecure_channel(target, options)
        self._channel.subscribe(self._note_state)
        self._stub = client().service_pb2_grpc.GRPCInferenceServiceStub(self._channel)
        atexit.register(self._exiting.set)

    def call(self, method: str, request: Any, is_unwanted: Callable[[], bool]) -> Any:
        """The reply. Any failure is a DeviceAwayError."""
        began, reply = time.monotonic(), getattr(self._stub, method).future(request, timeout=self.address.timeout)
        try:
            while time.monotonic() - began < LAST_CHANCE or not (is_unwanted() or self._exiting.is_set()):
                try:
                    return reply.result(GLANCE)
                except self._grpc.FutureTimeoutError:
                    continue
            raise self.failure("had not answered when bpre was told to stop")
        except self._grpc.RpcError as error:
            raise self.failure(self._explain(error)) from None
        finally:
            reply.cancel()

    def failure(self, what: str) -> DeviceAwayError:
        return DeviceAwayError(f"The server {self.address.shown} {what}.")

    def _explain(self, error: Any) -> str:
        codes, address = self._grpc.StatusCode, self.address
        if error.code() == codes.DEADLINE_EXCEEDED:
            return f"did not answer in {address.timeout:g} s. If it is only slow, give the device a longer timeout"
        detail = PREAMBLE.sub("", error.details() or "")
        # A bug report hides an address by its form, so the bare name must not appear.
        detail = re.sub(rf"\b{re.escape(address.host)}\b", "HOST", detail)
        detail = "".join(filter(str.isprintable, detail))[:LONGEST_DETAIL]
        if error.code() == codes.UNAVAILABLE:
            tls = "with TLS, and that the certificates fit" if address.has_tls else "without TLS"
            return f"is unavailable ({detail}). Check that Triton serves gRPC on that port, {tls}"
        return f"refused a call ({detail}). Triton's log says more"

    def _note_state(self, state: Any) -> None:
        was_connected, self._is_connected = self._is_connected, state == self._grpc.ChannelConnectivity.READY
        self.breaks += was_connected and not self._is_connected


@functools.cache
def connection_to(address: TritonAddress) -> TritonConnection:
    """One for the process, however many models it opens."""
    return TritonConnection(address)


def _read_pem(path: Path | None) -> bytes | None:
    try:
        text = path.read_bytes() if path else None
    except OSError as error:
        raise BpreError(f"Cannot read {path}: {error.strerror}.") from None
    if text is not None and b"-----BEGIN " not in text:  # for an empty one, gRPC would trust its own authorities
        raise BpreError(f"{path} is not a PEM file. Convert it with openssl.")
    return text
