"""What a run prints: JSON lines or a table on stdout, and its progress and summary on stderr."""

import logging
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Group
from rich.live import Live
from rich.text import Text

from bpre.cli.console import errors, output, print_json, printable, progress
from bpre.cli.stdio import drain_stderr
from bpre.runtime.pipeline.reports import Report
from bpre.runtime.pipeline.workers import start_thread
from bpre.runtime.sources.base import Source
from bpre.runtime.stream import Stream

log = logging.getLogger(__name__)

REFRESH = 0.5  # seconds, on a terminal
LOG_EVERY = 60.0  # seconds between status lines in a log


def clock(report: Report) -> str:
    """Its position in a video, or its local time."""
    if not report.in_video_file:
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(report.time))
    minutes, tenths = divmod(round(max(report.time, 0) * 10), 600)
    return f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}"


class Display:
    def __init__(self, stream: Stream, names: Sequence[str], as_json: bool) -> None:
        self.quiet = False
        self._stream = stream
        self._table = None if as_json or not sys.stdout.isatty() else _TableRows(names)
        self._bar = progress()
        self._tasks = {source: self._bar.add_task("Frames", total=None) for source in stream.sources if source.finite}
        self._began = time.monotonic()
        self._history = {
            source: deque([(self._began, 0)], 10 if errors.is_terminal else 2) for source in stream.sources
        }
        self._live = Live(console=errors, transient=True, auto_refresh=False, redirect_stdout=False)
        self._done = threading.Event()
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> "Display":
        if errors.is_terminal:
            self._live.start()
            self._threads.append(start_thread("count", self._count))
        self._threads.append(start_thread("status", self._watch))
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        self._done.set()
        for thread in self._threads:
            thread.join()
        self._live.stop()
        seconds = time.monotonic() - self._began
        for source in self._stream.sources if not (self.quiet or kind) else ():
            log.info("%s", self._status(source, self._stream.counts(source).answered / seconds))

    def show(self, report: Report) -> None:
        line = report.as_line()
        if report.since is not None and self._stream.routine.events is not None:
            line |= {"previous": report.previous, "since": round(report.since, 3)}
        # On one terminal, only the console that draws the status can print above it.
        console = errors if errors.is_terminal else output
        if self._table:
            for row in self._table.rows(report, console.width):
                console.print(row, soft_wrap=True)
        elif sys.stdout.isatty():
            console.print_json(data=line, indent=None, highlight=False, ensure_ascii=True)
        else:
            print_json(line)
        if console is errors and sys.stdout.isatty():
            drain_stderr()  # unlike a log's line, a result must not be dropped

    def _count(self) -> None:
        for source, task in self._tasks.items():
            self._bar.update(task, total=source.count(self._done))

    def _watch(self) -> None:
        while not self._done.wait(REFRESH if errors.is_terminal else LOG_EVERY):
            lines = []
            for source, history in self._history.items():
                counts, now = self._stream.counts(source), time.monotonic()
                history.append((now, counts.answered))
                lines.append(self._status(source, (counts.answered - history[0][1]) / (now - history[0][0])))
                if source in self._tasks:
                    self._bar.update(self._tasks[source], completed=counts.answered + counts.bad)
            if errors.is_terminal:
                texts = [Text(_plain(line), "cyan") for line in lines]
                for text in texts:
                    text.truncate(errors.width - 3, overflow="ellipsis")  # an echoed ^C must not wrap the line
                self._live.update(Group(*[self._bar.get_renderable()] * bool(self._tasks), *texts), refresh=True)
            else:
                log.info("%s", "\n".join(lines))

    def _status(self, source: Source, rate: float) -> str:
        counts = self._stream.counts(source)
        parts = [f"{counts.answered:,} answered", f"{rate:.1f} a second", f"{counts.bad:,} bad"]
        if counts.still:
            parts.append(f"{counts.still:,} still")
        if counts.blank:
            parts.append(f"{counts.blank:,} blank")
        if not source.finite:
            parts += [f"{counts.dropped:,} dropped", f"{counts.reconnects:,} reconnects"]
        return ", ".join(parts) + f" ({source.name})"


class _TableRows:
    """Rows that line up without waiting for the last one."""

    def __init__(self, names: Sequence[str]) -> None:
        self._label_width = min(24, max(map(cell_len, ["zero-shot", *names])))
        self._headed = False

    def rows(self, report: Report, width: int) -> list[Text]:
        label_width = min(self._label_width, max(9, math.floor(width * 0.2)))
        when = clock(report).split()[-1]
        room = min(48, max(12, width - 2 * label_width - 33))
        source = _plain(report.source)
        while cell_len(source) > room:  # its end is what tells one file from the next
            source = "…" + source[max(2, len(source) - room + 1) :]
        rows = []
        if not self._headed:
            heads = f"{'source':{room}}  {'frame':>7}  {'time':10}  {'label':{label_width}}  score  zero-shot"
            rows.append(Text(heads, "bold"))
            self._headed = True
        row = Text(f"{set_cell_size(source, room)}  {report.frame:7}  {when:10}  ")
        if result := report.result:
            label = _plain(result.label)
            row.append(label + " " * (label_width - cell_len(label)), "yellow" if result.unknown else "green")
            row.append(f"  {result.score:5.0%}  ")
            row.append(_plain(result.zero_shot_label), "dim" if result.zero_shot_label == result.label else "")
        else:
            row.append(_plain(report.error or ""), "red")
        return [*rows, row]


def _plain(text: str) -> str:
    return printable(text).replace("\n", "\\n")
