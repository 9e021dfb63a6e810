"""What an evaluation found, in words and tables for a terminal or a page, or as JSON."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from bpre.cli import console
from bpre.cli.footage.candidates import Candidate
from bpre.cli.footage.changes import Changes
from bpre.cli.footage.comparison import Comparison
from bpre.cli.footage.findings import Findings

LONGEST_CELL = 60
HELD_OUT = {"camera": "on other cameras", "time": "on later frames"}


@dataclass(frozen=True)
class Verdict:
    candidate: Candidate
    findings: Findings
    comparison: Comparison | None
    snippet: str
    unreadable: dict[str, str]


class Sheet(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    words: int  # columns on the left that hold no figures


def headline(verdict: Verdict) -> list[str]:
    found, comparison = verdict.findings, verdict.comparison
    frames = f"{found.frames:,} frames" + " that did not choose the winner" * bool(comparison)
    lines = [
        f"Mean class recall {found.mean_class_recall:.1f}% on {frames}. "
        f'Always answering "{found.commonest_class}" gets {found.commonest_mean_class_recall:.1f}%.',
        f"Accuracy {found.accuracy:.1f}%, against {found.commonest_accuracy:.1f}%. "
        f"Without adapting, recall is {found.zero_shot_mean_class_recall:.1f}%.",
    ]
    return lines + ([_changes(found.changes)] if found.changes else [])


def _changes(changes: Changes) -> str:
    text = f"Changes: {changes.true:,} true, {changes.missed:,} missed, {changes.false:,} false."
    if changes.median_delay is None or changes.longest_delay is None:
        return text
    median, longest = (f"{round(delay, 2):,.12g}" for delay in (changes.median_delay, changes.longest_delay))
    return f"{text} Delay in {changes.delay_unit}: median {median}, longest {longest}."


def sheets(verdict: Verdict) -> Iterator[Sheet]:
    found = verdict.findings
    rows = [
        [name, each.taken_for or "", f"{each.frames:,}", f"{each.recall:.1f}"] for name, each in found.by_class.items()
    ]
    yield Sheet(["class", "most often taken for", "frames", "recall"], rows, 2)
    if len(found.by_camera) > 1:
        rows = [[name, f"{each.frames:,}", f"{each.mean_class_recall:.1f}"] for name, each in found.by_camera.items()]
        yield Sheet(["camera", "frames", "mean class recall"], rows, 1)
    if len(found.corrections) > 1:
        rows = [
            ["mean class recall", *(f"{each.mean_class_recall:.1f}" for each in found.corrections)],
            ["just repeating the last one", *(f"{each.repeating:.1f}" for each in found.corrections)],
        ]
        yield Sheet(["corrections a camera, up to", *(str(each.most) for each in found.corrections)], rows, 1)
    if comparison := verdict.comparison:
        titles = [standing.candidate.titles() for standing in comparison.standings]
        varied = [key for key in titles[0] if len({each[key] for each in titles}) > 1]
        rows = [
            [*(own[key] for key in varied), f"{standing.choosing:.1f}", f"{standing.held_out:.1f}"]
            for own, standing in zip(titles, comparison.standings, strict=True)
        ]
        yield Sheet([*varied, "recall where chosen", HELD_OUT[comparison.split.by]], rows, len(varied))


def print_verdict(verdict: Verdict) -> None:
    for line in headline(verdict):
        print(console.printable(line))
    for sheet in sheets(verdict):
        print(flush=True)
        console.print_cells(sheet.headings, [[list(map(_short, row)) for row in sheet.rows]], sheet.words, False)
    if verdict.comparison:
        print(f"\n# The winner, for the site file. Add each camera's source.\n{verdict.snippet}", end="")


def _short(cell: str) -> str:
    """Its middle goes, as paths and wordings differ at their ends."""
    cell, half = console.printable(cell), LONGEST_CELL // 2
    return cell if len(cell) <= LONGEST_CELL else f"{cell[:half]}…{cell[1 - half :]}"


def as_json(verdict: Verdict) -> dict[str, Any]:
    comparison = verdict.comparison and {
        "split": verdict.comparison.split.by,
        "choosing_frames": int(verdict.comparison.split.choosing.sum()),
        "candidates": [
            {**each.candidate.titles(), "choosing": each.choosing, "held_out": each.held_out}
            for each in verdict.comparison.standings
        ],
    }
    return {
        **asdict(verdict.findings),
        "comparison": comparison,
        "site": verdict.snippet,
        "unreadable": [{"source": source, "error": why} for source, why in verdict.unreadable.items()],
    }
