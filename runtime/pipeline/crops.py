"""A region of a decoded frame, which is cut out only when it is needed."""

from bpre.runtime.errors import FrameError
from bpre.runtime.imaging.framing import Framing
from bpre.runtime.imaging.motion import Glimpse
from bpre.runtime.imaging.pictures import Picture, frame_errors
from bpre.runtime.model.model import Model, Prepared


class Crop:
    """What is asked of it raises FrameError if the region cannot be read."""

    def __init__(self, model: Model, picture: Picture | FrameError, framing: Framing) -> None:
        self.framing, self._model = framing, model
        self.frame_size = picture.frame_size if isinstance(picture, Picture) else None
        self._content: Picture | Prepared | FrameError = picture  # a frame is large, and is let go once it is cut
        self._glimpse: Glimpse | None = None

    def cut(self) -> Prepared | None:
        """Do the work now, on this thread. A failure waits for whoever asks for `prepared`."""
        if isinstance(self._content, Picture):
            try:
                self._content = self._model.crop(self._content, self.framing)
            except FrameError as error:
                self._content = FrameError(str(error))  # without its traceback, which holds on to the frame
        return self._content if isinstance(self._content, Prepared) else None

    @property
    def prepared(self) -> Prepared:
        if prepared := self.cut():
            return prepared
        raise FrameError(str(self._content))

    @prepared.setter
    def prepared(self, encoded: Prepared) -> None:
        self._content = encoded

    @property
    def is_blank(self) -> bool:
        """Whether the whole frame is."""
        with frame_errors():
            return bool((self._content if isinstance(self._content, Picture) else self.prepared).blank)

    def glimpse(self) -> Glimpse | None:
        """None if it was cut before anyone asked."""
        if not self._glimpse and isinstance(self._content, Picture):
            with frame_errors():
                self._glimpse = Glimpse.of(self._content, self.framing)
        return self._glimpse
