"""A bundle on a back end. One serves every camera and region of a process."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property

from bpre.runtime.backends.base import Backend
from bpre.runtime.backends.choose import AUTO
from bpre.runtime.backends.tensor import Tensor
from bpre.runtime.backends.triton.watch import Outage, WatchedGraph
from bpre.runtime.classes import Classes
from bpre.runtime.errors import BpreError, DeviceAwayError
from bpre.runtime.imaging.blank import Colour
from bpre.runtime.imaging.framing import Framing, fit_image
from bpre.runtime.imaging.pictures import ImageLike, Picture, decode_image, frame_errors
from bpre.runtime.imaging.views import check_views, pack
from bpre.runtime.model.batches import Batcher, Ticket
from bpre.runtime.model.bundle import Bundle
from bpre.runtime.model.encoders import ImageEncoder, backends_for
from bpre.runtime.model.prototypes import text_prototypes
from bpre.runtime.model.views import view_cutter

log = logging.getLogger(__name__)

GPU_BATCH = 32  # frames worth gathering; more would only keep the first of them waiting


@dataclass(frozen=True)
class Prepared:
    """One region of one frame, ready for the device."""

    pixels: bytes  # size, size, 3: the square that the model sees
    upload: bytes  # the same, or for several views what they are cut from
    embeddings: memoryview | None = None  # if it has been through the encoder too
    blank: Colour | None = None  # the frame's colour, if it shows nothing else
    aspect: float = 1.0  # the width, over the height, of what the square shows
    ticket: Ticket | None = field(default=None, compare=False)  # for an embedding that `encode_together` left on a GPU


class Model:
    """Once `encoder` is open, `decode`, `crop`, `encode_ahead`, `batch_size` and `outage` are for any thread.

    The rest touches the device.
    """

    def __init__(
        self, bundle: Bundle, device: str = AUTO, precision: str | None = None, views: int = 1, seed: int = 0
    ) -> None:
        check_views(views)
        self.bundle, self.views, self.seed, self._precision = bundle, views, seed, precision
        self._backends = backends_for(bundle, device, precision)
        # Random views are cut from an image twice the size, so that they stay sharp.
        self._source_size = bundle.image.size * (1 if views == 1 else 2)
        self._batcher: Batcher | None = None
        self._batches_failed = False

    @cached_property
    def encoder(self) -> ImageEncoder:
        """Opened on first use, so that the text encoder can come and go before it takes its memory."""
        return ImageEncoder(self.bundle, *self._backends, batch=self.views, precision=self._precision)

    @property
    def backend(self) -> Backend:
        return self.encoder.backend

    @property
    def batch_size(self) -> int:
        """How many frames are worth gathering for `encode_together`. It falls to 1 if batches fail."""
        encoder = vars(self).get("encoder")  # asking must not open it, which is for the device's thread alone
        can_batch = encoder and encoder.backend.batch_sizes and self.views == 1 and not self._batches_failed
        return GPU_BATCH if can_batch else 1

    @property
    def outage(self) -> Outage | None:
        """Why and since when a remote encoder has been of no use. Meanwhile, `embed` raises DeviceAwayError."""
        encoder = vars(self).get("encoder")
        return encoder.graph.outage if encoder and isinstance(encoder.graph, WatchedGraph) else None

    def giving_up_when(self, is_stopping: Callable[[], bool]) -> AbstractContextManager[None]:
        """For any thread. In the block, a wait for a remote encoder ends soon after `is_stopping` says so."""
        return self._backends[0].giving_up_when(is_stopping)

    def prototypes(self, classes: Classes, between_batches: Callable[[], None] = lambda: None) -> memoryview:
        """A unit vector for each class, float32 (classes, width). `between_batches` may raise to end a long wait."""
        return text_prototypes(self.bundle, classes, self._backends, between_batches)

    def decode(self, image: ImageLike, framings: Sequence[Framing], bgr: bool = False) -> Picture:
        return decode_image(image, self._source_size, framings, bgr=bgr, headroom=self.bundle.image.headroom)

    def crop(self, picture: Picture, framing: Framing) -> Prepared:
        needs = self.bundle.image
        with frame_errors():
            region = picture.read(self._source_size, framing)
            square = fit_image(region, needs.size, framing, needs.neutral_colour)
            blank = picture.blank
        pixels = square.tobytes()
        upload = pixels if self.views == 1 else pack(region, square, self.views, self.seed)
        left, top, right, bottom = framing.box(*picture.frame_size)
        aspect = (right - left) / (bottom - top) if framing.fit == "stretch" else 1.0
        return Prepared(pixels, upload, blank=blank, aspect=aspect)

    def encode_ahead(self, prepared: Prepared) -> Prepared:
        """Run the encoder on the calling thread, where the back end allows that.

        A frame for each core is quicker in sum than all cores on each frame, though every frame takes longer.
        """
        if self.views > 1 or not self.backend.runs_on_any_thread:
            return prepared
        return replace(prepared, embeddings=self.encoder.embed_on_one_core(prepared.pixels))

    def encode_together(self, frames: Sequence[Prepared]) -> list[Prepared]:
        """The same frames. Where batches pay, they have been encoded, and `embed` only copies on the device.

        It may overwrite `encoder.embeddings`, as `embed` does.
        """
        pixels = {id(frame): frame.pixels for frame in frames if frame.embeddings is None}  # regions may share a frame
        if len(pixels) < 2 or self.batch_size == 1 or self.outage:
            return list(frames)
        try:
            self._batcher = self._batcher or Batcher(self.bundle, self.encoder)
            tickets = dict(zip(pixels, self._batcher.encode(list(pixels.values())), strict=True))
        except DeviceAwayError:  # no fault of batches; `embed` tells of it
            self._batcher = None
            return list(frames)
        except BpreError as error:
            self._batcher, self._batches_failed = None, True
            reason = str(error).rstrip(".")
            log.warning("Frames now go through the encoder one at a time. Not in batches: %s.", reason)
            return list(frames)
        return [replace(frame, ticket=tickets[id(frame)]) if id(frame) in tickets else frame for frame in frames]

    def embed(self, prepared: Prepared) -> Tensor:
        """The unit embeddings (views, width). It is the same tensor each time, so a step can be bound to it."""
        if prepared.ticket and self._batcher and (kept := self._batcher.embedding(prepared.ticket)):
            self.encoder.embeddings.copy_from(kept)
        elif prepared.embeddings is not None:
            self.encoder.embeddings.write(prepared.embeddings)
        else:
            self._upload(prepared.upload)
            self.encoder.run()
        return self.encoder.embeddings

    @cached_property
    def _upload(self) -> Callable[[bytes], None]:
        return self.encoder.pixels.write if self.views == 1 else view_cutter(self.backend, self.encoder.pixels)
