"""What every back end gives: memory, graphs that run on it, and the reason if it cannot run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol
from weakref import WeakValueDictionary

from bpre.runtime.backends.session import Session
from bpre.runtime.backends.tensor import Memory, Tensor
from bpre.runtime.backends.weights import LOADING, detached_from
from bpre.runtime.errors import BpreError

TEXT_BATCH = 32  # prompts that go through together where shapes are fixed

_SHARED: WeakValueDictionary[object, Session] = WeakValueDictionary()


class Graph(Protocol):
    def bind(self, tensors: Mapping[str, Tensor]) -> Callable[[], None]:
        """A call that runs the graph on these tensors, and returns when the outputs are ready."""


@dataclass(frozen=True)
class EncoderFile:
    """An ONNX graph that takes a batch of pixels or tokens to `embeddings`."""

    kind: str  # "image" or "text"
    precision: str
    digest: str  # of the graph and its weights
    locate: Callable[[], Path]  # where it is, once checked; a back end that has compiled it need not ask


class Backend(ABC):
    name: str  # as --device takes it
    target: str  # "cpu" or "gpu": which of a bundle's encoders suit it
    fixed_shapes = False  # a graph serves only the shapes that it was opened for
    runs_on_any_thread = False  # threads may each run an encoder at once, on tensors of their own
    records_bindings = False  # a graph that is opened for `replay` keeps a recording of each binding
    batch_sizes = range(0)  # the numbers of frames that are worth encoding at once
    resizes_batches = False  # an open image encoder takes any of them; otherwise one is opened for the largest
    second_choice: "Backend | None" = None  # shares its memory, and may take an encoder that it cannot run
    remedy = ""  # the command that gives it the encoders of a bundle

    def obstacle(self) -> str | None:
        """Why it is not live, or None if it is."""
        try:
            self.start()
        except BpreError as error:
            return str(error)
        return None

    def tensor(self, shape: tuple[int, ...], dtype: str = "float32", zeroed: bool = True) -> Tensor:
        return Tensor(shape, dtype, self.memory(), zeroed)

    def shared_graph(self, path: Path, dims: Mapping[str, int], *, replay: bool, threads: int | None) -> Session:
        """As `open_graph`, but all who ask for the same get one session, for as long as any of them holds it."""
        if replay and self.records_bindings:  # what was recorded for one who has gone is freed only with the session
            return self.open_graph(path, dims, replay=replay, threads=threads)
        key = self.name, path, frozenset(dims.items()), threads
        if not (session := _SHARED.get(key)):  # two threads may each open one, which does no harm
            session = _SHARED[key] = self.open_graph(path, dims, replay=replay, threads=threads)
        return session

    def open_encoder(self, file: EncoderFile, dims: Mapping[str, int], threads: int | None = None) -> Graph:
        path = file.locate()
        lasts = file.kind == "image"  # a text encoder is gone in seconds, and its large table is worth leaving mapped
        with LOADING, detached_from(path.parent) if lasts else nullcontext():
            exact = file.precision == "fp32"
            session = self.open_graph(path, dims, replay=lasts, threads=threads, lean=True, exact=exact)
        file.locate()  # again, as it may have been overwritten while it was read
        return session

    def giving_up_when(self, is_stopping: Callable[[], bool]) -> AbstractContextManager[None]:
        """In the block, a wait for another machine ends soon after `is_stopping` says so."""
        return nullcontext()

    @abstractmethod
    def start(self) -> None:
        """Load what it needs, or raise a BpreError that says what is missing."""

    @abstractmethod
    def identity(self) -> tuple[str, ...]:
        """The hardware and software that decide what a graph computes here."""

    @abstractmethod
    def memory(self) -> Memory: ...

    @abstractmethod
    def open_graph(
        self,
        graph: Path | bytes,
        dims: Mapping[str, int] | None = None,
        *,
        replay: bool = False,
        threads: int | None = None,
        lean: bool = False,
        exact: bool = True,
    ) -> Session:
        """`dims` fixes symbolic dimensions. The rest are hints, which a back end may pass over.

        `replay`: each binding will run many times. `threads`: how many cores are worth using; all, by default.
        `lean`: the graph is large, so its working memory matters more than some microseconds a run.
        `exact`: float32 keeps all its bits, and every run rounds alike, even where that is slower.
        """
