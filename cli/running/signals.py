"""Ending a run between two frames, whatever asks for the end."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bpre.cli.stdio import abandon_stdout

GRACE = 2  # seconds


class Interruption:
    """SIGINT, SIGTERM and SIGHUP call `stop`, so that no step or save is cut in half.

    Wrappers often send a signal twice, so only one that comes after the grace time kills at once.
    """

    def __init__(self, stop: Callable[[], None]) -> None:
        self._stop = stop
        self._printing = self._asked = False

    def __enter__(self) -> "Interruption":
        numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
        wanted = [n for n in numbers if n.name != "SIGHUP" or signal.getsignal(n) != signal.SIG_IGN]  # as under nohup
        self._before = {number: signal.signal(number, self._on_signal) for number in wanted}
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._asked:
            for number, handler in self._before.items():
                signal.signal(number, handler)
        elif hasattr(signal, "alarm"):
            signal.alarm(0)

    @contextmanager
    def printing(self) -> Iterator[None]:
        """Raises BrokenPipeError if the reader has gone, or has stopped reading while the run is asked to end."""
        try:
            self._printing = True
            yield
        except OSError:
            abandon_stdout()
            raise
        finally:
            self._printing = False

    def _on_signal(self, number: int, frame: Any) -> None:
        self._stop()
        if not self._asked and hasattr(signal, "alarm"):
            signal.signal(signal.SIGALRM, self._on_alarm)
            signal.alarm(GRACE)
        self._asked = True

    def _on_alarm(self, number: int, frame: Any) -> None:
        for handled in self._before:
            signal.signal(handled, signal.SIG_DFL)
        if self._printing:
            raise BrokenPipeError
        signal.alarm(GRACE)  # the frame in hand may yet meet a full pipe
