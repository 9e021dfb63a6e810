"""One camera's labelled footage as a source of frames."""

import threading
from collections.abc import Generator

from bpre.cli.footage.labelled import Shot
from bpre.runtime.pipeline.reports import Report
from bpre.runtime.sources.base import Frame, Reading, Source
from bpre.runtime.sources.local import video_or_error
from bpre.runtime.sources.video import count_frames


class Reel(Source):
    """The frames that `bpre run` reads from the same files, though `fps` does not slow the photos."""

    is_camera = False

    def __init__(self, name: str, shots: list[Shot], reading: Reading) -> None:
        super().__init__(name, reading)
        self._shots = shots
        self._videos = {shot.name: shot for shot in shots if shot.is_video}

    @property
    def finite(self) -> bool:
        return True

    def count(self, stop: threading.Event) -> int:
        return sum(count_frames(str(shot.content), self.reading.fps) if shot.is_video else 1 for shot in self._shots)

    def frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        for number, shot in enumerate(self._shots):
            if not shot.is_video:
                yield Frame(shot.name, number, shot.time or 0.0, shot.content)
                continue
            for frame in video_or_error(str(shot.content), shot.name, self.reading.fps, stop):
                if shot is self._shots[-1] and shot.spans and frame.time >= shot.spans[-1].end:
                    return  # the rest may be hours, and can change no figure
                yield frame

    def shot_of(self, report: Report) -> Shot:
        return self._videos.get(report.source) or self._shots[report.frame]
