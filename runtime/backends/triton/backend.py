"""The back end, and an encoder that runs on the server."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from bpre.runtime.backends.base import EncoderFile
from bpre.runtime.backends.cpu import Cpu
from bpre.runtime.backends.tensor import Tensor
from bpre.runtime.backends.tensorrt import INPUTS, PROFILES
from bpre.runtime.backends.triton.address import TritonAddress
from bpre.runtime.backends.triton.connection import connection_to

LARGEST_BATCH = PROFILES["image"][-1][1]  # the server may run our engines, and they take no more
DATA_TYPES = {"uint8": "UINT8", "int32": "INT32", "float32": "FP32"}
OUTPUT = "embeddings"


def served_name(file: EncoderFile) -> str:
    """The name follows from the graph and its weights, so a server can hold several and none is taken for another."""
    return f"bpre-{file.kind}-{file.precision}-{file.digest[:16]}"


class Triton(Cpu):
    """Every graph but the encoders runs as it does on `cpu`. The encoders' files need not be on this machine."""

    fixed_shapes = True  # the server's text encoder may be an engine
    runs_on_any_thread = False
    batch_sizes = range(2, LARGEST_BATCH + 1)
    resizes_batches = True

    def __init__(self, address: TritonAddress) -> None:
        self.name, self.connection = str(address), connection_to(address)
        self._stop_signs: list[Callable[[], bool]] = []

    def start(self) -> None:
        super().start()
        self._server_version = self.call("ServerMetadata").version

    def identity(self) -> tuple[str, ...]:
        return self.connection.address.shown, self._server_version

    def holds(self, file: EncoderFile) -> bool:
        """Whether the server has this encoder, ready to run."""
        return bool(self.call("ModelReady", name=served_name(file)).ready)

    def open_encoder(self, file: EncoderFile, dims: Mapping[str, int], threads: int | None = None) -> "RemoteGraph":
        return RemoteGraph(self, file)

    @contextmanager
    def giving_up_when(self, is_stopping: Callable[[], bool]) -> Iterator[None]:
        self._stop_signs.append(is_stopping)
        try:
            yield
        finally:
            self._stop_signs.remove(is_stopping)

    def is_stopping(self) -> bool:
        return any(sign() for sign in self._stop_signs[:])

    def call(self, method: str, **fields: Any) -> Any:
        request = getattr(self.connection.messages, f"{method}Request")(**fields)
        return self.connection.call(method, request, self.is_stopping)


class RemoteGraph:
    """It is good for the connection on which it was opened: after a break, the server may be another."""

    def __init__(self, backend: Triton, file: EncoderFile) -> None:
        self.backend, self._file, self._name = backend, file, served_name(file)
        self._check_held()  # first, as it connects
        self._breaks = backend.connection.breaks

    def bind(self, tensors: Mapping[str, Tensor]) -> Callable[[], None]:
        """A call that sends these tensors, and returns when the embeddings are back."""
        return functools.partial(self._run, {name: tensors[name] for name in INPUTS[self._file.kind]}, tensors[OUTPUT])

    def check(self) -> None:
        """Raise unless it is still good."""
        self._check_held()
        self._check_unbroken()

    def _run(self, inputs: Mapping[str, Tensor], embeddings: Tensor) -> None:
        batch = embeddings.shape[0]
        for start in range(0, batch, LARGEST_BATCH):
            count = min(LARGEST_BATCH, batch - start)
            parts = {name: tensor.rows(start, count) for name, tensor in inputs.items()}
            self._infer(parts, embeddings.rows(start, count))

    def _infer(self, inputs: Mapping[str, Tensor], embeddings: Tensor) -> None:
        reply = self.backend.call(
            "ModelInfer",
            model_name=self._name,
            inputs=[{"name": name, "datatype": DATA_TYPES[t.dtype], "shape": t.shape} for name, t in inputs.items()],
            raw_input_contents=[tensor.read().obj for tensor in inputs.values()],
            outputs=[{"name": OUTPUT}],
        )
        self._check_unbroken()
        if list(map(len, reply.raw_output_contents)) != [embeddings.nbytes]:
            raise self.backend.connection.failure("sent embeddings of another size. Write its repository again")
        embeddings.write(reply.raw_output_contents[0])

    def _check_held(self) -> None:
        if not self.backend.holds(self._file):
            raise self.backend.connection.failure(f"does not have {self._name} ready. Triton's log says why")

    def _check_unbroken(self) -> None:
        if self.backend.connection.breaks != self._breaks:
            raise self.backend.connection.failure("was cut off, and must pass the probes again")
