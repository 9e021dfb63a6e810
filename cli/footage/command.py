"""`bpre eval` on footage, from the options to the output."""

import json
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from bpre.cli import console
from bpre.cli.evaluation.asked import Asked
from bpre.cli.footage import photos, summary
from bpre.cli.footage.candidates import plan_candidates
from bpre.cli.footage.comparison import compare
from bpre.cli.footage.corrections import PER_CLASS, budgets_up_to
from bpre.cli.footage.findings import find, usable_frames
from bpre.cli.footage.labelled import Footage
from bpre.cli.footage.playing import Observer, Player
from bpre.cli.footage.snippet import site_snippet
from bpre.cli.footage.source import Reel
from bpre.cli.footage.starts import find_states
from bpre.cli.footage.table import read_table
from bpre.cli.footage.tracks import NONE
from bpre.runtime.errors import UsageError, require
from bpre.runtime.learning.learner import Policy
from bpre.runtime.learning.method import Method
from bpre.runtime.model.bundle import Bundle
from bpre.runtime.model_choice import default_model
from bpre.runtime.pipeline.reports import Report
from bpre.runtime.sources.files import is_video, shown
from bpre.runtime.storage import write_atomically

log = logging.getLogger(__name__)

MOST_WARNINGS = 10


def evaluate_footage(asked: Asked) -> None:
    # All that can be checked without a model comes first.
    footage, answers, report = _read_footage(asked.data, asked.labels, asked.images), asked.answers, asked.report
    page = require("bpre.cli.footage.report", "report") if report else None
    reels = [Reel(name, shots, asked.reading) for name, shots in footage.cameras.items()]
    states = find_states(asked.routine.state, reels)
    _check_outputs(footage, list(states.values()), [path for path in (answers, report) if path])
    if states and len(asked.models) > 1:
        raise UsageError("A checkpoint belongs to one model. Compare models without --state.")
    candidates = plan_candidates(asked, footage, asked.models or [default_model(*states.values())])
    names, policy = candidates[0].words.classes.names, Policy(asked.method, asked.settings, (), asked.min_score)
    for candidate in candidates:
        policy.check_wordless(candidate.words.classes.wordless)
        Bundle.open(candidate.model)
    if asked.corrections:
        Method(asked.method).check_teachable()
    usual = PER_CLASS * len(names) if Method(asked.method).is_teachable else 0
    budgets = [0, *budgets_up_to(usual if asked.corrections is None else asked.corrections)]
    player = Player(asked, footage, reels, states, names)

    with _each_message_once(), ExitStack() as stack:
        comparison = compare(player, candidates) if len(candidates) > 1 else None
        winner = comparison.standings[0].candidate if comparison else candidates[0]
        held_out = comparison.split.held_out if comparison else None
        worst = page.WorstFrames(player.outcomes.names, held_out) if page else None
        observers = [worst.observe] if worst else []
        if answers:
            observers.append(stack.enter_context(_answers_file(answers, player.outcomes.names)))
        timeline, tracks = player.play([(winner, budget) for budget in budgets], observers)

    unreadable = footage.missing | tracks[0].unreadable
    _warn_of_gaps(unreadable, tracks[0].taught)
    counted = usable_frames(np.asarray(timeline.truth), [np.asarray(track.answers) for track in tracks])
    counted = counted if held_out is None else counted & held_out
    by_budget = dict(zip(budgets, tracks, strict=True))
    findings = find(player.outcomes.names, timeline, by_budget, counted, footage.in_time_order)
    verdict = summary.Verdict(winner, findings, comparison, site_snippet(winner, asked, tracks[0].framings), unreadable)
    if asked.as_json:
        console.print_json(summary.as_json(verdict))
    else:
        summary.print_verdict(verdict)
    if report and page:
        strips = page.strips(timeline, tracks[0], counted) if footage.in_time_order else []
        write_atomically(report, page.render(asked.data.resolve().name, verdict, player.outcomes.names, strips, worst))
        log.info("Wrote %s", report)


def _read_footage(data: Path, labels: Path | None, images: Path | None) -> Footage:
    if is_video(str(data)):
        if not labels:
            raise UsageError("A video needs its labels. Give --labels a table with the columns start, end and label.")
        return read_table(labels, video=data)
    if data.is_dir():
        return read_table(labels, images or data) if labels else photos.read_folders(data)
    if labels:
        raise UsageError(f"--labels is for a video or a folder, and {data} is neither.")
    return photos.read_export(data) if data.suffix.lower() == ".zip" else read_table(data, images)


def _check_outputs(footage: Footage, states: Sequence[Path], outputs: Sequence[Path]) -> None:
    for output in filter(Path.exists, outputs):
        files = (shot.content for shot in footage.shots() if isinstance(shot.content, str))
        if any(map(output.samefile, states)) or any(map(output.samefile, filter(os.path.exists, files))):
            raise UsageError(f"{output} is one of the files that are read. Write to another.")


def _warn_of_gaps(unreadable: dict[str, str], taught: int) -> None:
    for source, why in list(unreadable.items())[:MOST_WARNINGS]:
        log.warning("Left out of the figures: %s: %s", shown(source), why)
    if len(unreadable) > MOST_WARNINGS:
        log.warning("So are %d more files, which --json lists.", len(unreadable) - MOST_WARNINGS)
    if taught:
        log.warning("Frames that are also examples are left out of the figures: %d.", taught)


@contextmanager
def _answers_file(path: Path, names: Sequence[str]) -> Iterator[Observer]:
    """The lines of `bpre run`, each with the truth and the answer that counts. A run that fails writes none."""
    with tempfile.TemporaryFile(dir=path.parent) as lines:

        def add(frame: int, report: Report, truth: int, answer: int) -> None:
            marks = {key: None if each == NONE else names[each] for key, each in (("truth", truth), ("answer", answer))}
            lines.write(f"{json.dumps(report.as_line() | marks)}\n".encode())

        yield add
        lines.seek(0)
        with path.open("wb") as file:
            shutil.copyfileobj(lines, file)


@contextmanager
def _each_message_once() -> Iterator[None]:
    """Each camera and candidate starts anew, and would say the same again."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        known = record.getMessage() in said
        said.add(record.getMessage())
        return not known

    with ExitStack() as stack:
        for handler in logging.getLogger("bpre").handlers:
            handler.addFilter(is_new)
            stack.callback(handler.removeFilter, is_new)
        yield
