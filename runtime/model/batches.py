"""Many frames through a GPU's image encoder at once, with their embeddings kept there until each is asked for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bpre.runtime.backends.tensor import Tensor
from bpre.runtime.errors import BpreError
from bpre.runtime.model.bundle import Bundle
from bpre.runtime.model.encoders import ImageEncoder
from bpre.runtime.model.loading import image_tensors, open_encoder
from bpre.runtime.model.probes import probe_images

KEPT = 256  # embeddings; the oldest make way


@dataclass(frozen=True, eq=False)
class Ticket:
    """A claim on a kept embedding. It owns no device memory, so any thread may hold it or drop it."""

    row: int


class Binding(NamedTuple):
    pixels: Tensor
    embeddings: Tensor
    run: Callable[[], None]


class Batcher:
    """Frames go through in chunks, and each chunk is uploaded while the encoder works on the one before."""

    def __init__(self, bundle: Bundle, encoder: ImageEncoder) -> None:
        self._bundle, self._encoder, self._sizes = bundle, encoder, encoder.backend.batch_sizes
        # Uploads land apart from the encoder's input, which it is reading at the time.
        self._landing = encoder.backend.tensor((self._sizes[-1], *encoder.pixels.shape[1:]), "uint8")
        self._kept = encoder.backend.tensor((KEPT, bundle.width))
        self._tickets: dict[int, Ticket] = {}  # for each row of `_kept`, the one that is good for it
        self._next_row = 0
        self._bindings = {1: Binding(encoder.pixels, encoder.embeddings, encoder.run)}  # by the number of frames
        encoder.run()  # a first run records a CUDA graph, so it is made while no upload is under way

    def encode(self, frames: Sequence[bytes]) -> list[Ticket]:
        """A ticket for each frame's pixels. After a BpreError, this batcher must not be used again."""
        chunks = list(_chunks(frames, self._sizes))
        if any(len(chunk) not in self._bindings for chunk in chunks):
            self._open_batches()
        return self._encode(chunks)

    def embedding(self, ticket: Ticket) -> Tensor | None:
        """None if it has made way for a later one, or the ticket is another batcher's."""
        return self._kept.rows(ticket.row, 1) if self._tickets.get(ticket.row) is ticket else None

    def _open_batches(self) -> None:
        """Not before they are needed, as they may take a second copy of the weights."""
        encoder, backend, most = self._encoder, self._encoder.backend, self._sizes[-1]
        pixels, embeddings = image_tensors(self._bundle, backend, most)
        if backend.resizes_batches:
            for size in self._sizes:
                tensors = {"pixels": pixels.rows(0, size), "embeddings": embeddings.rows(0, size)}
                self._bindings[size] = Binding(pixels, embeddings, encoder.graph.bind(tensors))
        else:
            graph = open_encoder(self._bundle, encoder.variant, backend, most).graph
            run = graph.bind({"pixels": pixels, "embeddings": embeddings})
            self._bindings |= dict.fromkeys(self._sizes, Binding(pixels, embeddings, run))

        def embed(frames: Sequence[bytes]) -> memoryview:  # one chunk, so no upload is under way if it is recorded
            return self._kept.rows(self._encode([frames])[0].row, len(frames)).read()

        for size in (most, self._sizes[0]):
            if shortfall := probe_images(embed, self._bundle, size).shortfall(encoder.variant):
                raise BpreError(shortfall)

    def _encode(self, chunks: Sequence[Sequence[bytes]]) -> list[Ticket]:
        tickets, ready = [], 0  # frames in the encoder's input
        for chunk in chunks:
            landing = self._landing.rows(0, len(chunk))
            with landing.writing(chunk):
                tickets += self._run(ready) if ready else []
            ready = len(chunk)
            self._bindings[ready].pixels.rows(0, ready).copy_from(landing)
        return tickets + self._run(ready)

    def _run(self, count: int) -> list[Ticket]:
        """Encode the first frames of the encoder's input, and keep their embeddings."""
        binding = self._bindings[count]
        binding.run()
        start = self._next_row if self._next_row + count <= KEPT else 0
        tickets = {row: Ticket(row) for row in range(start, start + count)}
        self._tickets |= tickets
        self._next_row = start + count
        self._kept.rows(start, count).copy_from(binding.embeddings.rows(0, count))
        return list(tickets.values())


def _chunks(frames: Sequence[bytes], sizes: range) -> Iterator[Sequence[bytes]]:
    """The largest that there can be. What is left over goes one by one, if it is too little for a batch."""
    for start in range(0, len(frames), sizes[-1]):
        chunk = frames[start : start + sizes[-1]]
        yield from [chunk] if len(chunk) in sizes else ([frame] for frame in chunk)
