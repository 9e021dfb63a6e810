"""Which row of a table is its heading, which column names the classes, and which describe them."""

import logging
import re

from bpre.runtime.classes.entries import AS_A_JSON_LIST, CODE, Entries, counts_up
from bpre.runtime.classes.lists import unlisted

log = logging.getLogger(__name__)

NAME_HEADINGS = [  # of several such columns, the one that matches first has the names
    re.compile(words, re.IGNORECASE)
    for words in (r"(class|label|category|display)[ _]?names?", "class(es)?", "labels?", "names?", "categor(y|ies)")
]
DESCRIPTION_HEADINGS = re.compile(r"description|prompt|sentence|text", re.IGNORECASE)
OTHER_HEADINGS = re.compile(
    r"(\w+[ _])?(id|index|description|prompt)s?|notes?|comments?|#|idx|file_?name|synset|wnid", re.IGNORECASE
)
ALSO_CLASSES = ("label", "name", "labels", "names")  # as in: label, no label
MAX_TITLE_ROWS = 3
SENTENCE_WORDS = 4
ADD_A_HEADING = "make the first line class,description, with class above the names"

Rows = list[list[str]]


def from_rows(rows: Rows, *, is_table: bool) -> Entries:
    columns = _columns(rows)
    if not columns:
        return []
    heading = _heading_row(rows, is_table, single=len(columns) == 1)
    if heading is None:
        rows = rows[_has_title(rows) :]
        name, described = _without_heading(rows, is_table)
    else:
        log.info("The class file's heading is: %s", ", ".join(rows[heading]))
        titles, rows = rows[heading], rows[heading + 1 :]
        name, described = _under_heading(titles, rows)
    names = unlisted([_cell(row, name).rstrip(",;") for row in rows])
    if len(columns) == 1 or (heading is None and not described):
        return [(name, None) for name in names]
    merged: dict[str, list[str]] = {}  # a class may have a row for each of its descriptions, or of its images
    for key, row in zip(names, rows, strict=True):
        merged.setdefault(key, []).extend(cell for at, cell in enumerate(row) if cell and at in described)
    return list(merged.items())


def is_heading(cells: list[str]) -> bool:
    known = sum(_name_rank(cell.strip()) is not None or bool(OTHER_HEADINGS.fullmatch(cell.strip())) for cell in cells)
    is_described_class = len(cells) == 2 and len(cells[1].split()) >= SENTENCE_WORDS  # label,a sticker on a box
    return known > 0 and not is_described_class


def _name_rank(cell: str) -> int | None:
    return next((rank for rank, words in enumerate(NAME_HEADINGS) if words.fullmatch(cell.rstrip(":"))), None)


def _cell(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def _columns(rows: Rows) -> dict[int, list[str]]:
    """The filled cells of each column that has any, from the left. Rows may be of very different lengths."""
    columns: dict[int, list[str]] = {}
    for row in rows:
        for at, cell in enumerate(row):
            if cell:
                columns.setdefault(at, []).append(cell)
    return dict(sorted(columns.items()))


def _worded(columns: dict[int, list[str]]) -> list[int]:
    """The columns that hold more than numbers, ids and colours."""
    return [at for at, cells in columns.items() if not all(map(CODE.fullmatch, cells))]


def _has_title(rows: Rows) -> bool:
    return rows[0][0].endswith(":") and not rows[-1][0].endswith(":")


def _heading_row(rows: Rows, is_table: bool, *, single: bool) -> int | None:
    for number, row in enumerate(rows[: 1 + MAX_TITLE_ROWS * is_table]):
        cells = [cell for cell in row if cell]
        if single and _name_rank(cells[0]) is not None:
            if number or (cells[0].lower() in ALSO_CLASSES and not is_table):
                raise ValueError(
                    f"the line {cells[0]!r} may be a heading or a class; delete a heading and all above it, "
                    f'{AS_A_JSON_LIST}: ["label", "no label"]'
                )
            return number
        if not single and len(row) > 1 and is_heading(cells):
            return number if number == 0 or _are_titles(rows[:number], row) else None
    below = _columns(rows[1:])
    numbers = set(below) - set(_worded(below))
    above_numbers = any(cell and at in numbers and not CODE.fullmatch(cell) for at, cell in enumerate(rows[0]))
    return 0 if above_numbers and len(below) > 1 and len(rows) > 2 else None


def _are_titles(rows: Rows, heading: list[str]) -> bool:
    """Whether the rows above what looks like a heading are a title, and not classes."""
    is_wider = all(sum(map(bool, row)) < sum(map(bool, heading)) for row in rows)
    return is_wider or sum(is_heading([cell]) for cell in heading) > 1


def _under_heading(titles: list[str], rows: Rows) -> tuple[int, set[int]]:
    """The column of names, and those of descriptions."""
    worded = set(_worded(_columns(rows)))
    described = {at for at, title in enumerate(titles) if DESCRIPTION_HEADINGS.search(title)}
    named = sorted(
        (at not in worded, rank, at) for at, title in enumerate(titles) if (rank := _name_rank(title)) is not None
    )
    others = [at for at in sorted(worded - described) if not OTHER_HEADINGS.fullmatch(_cell(titles, at))]
    if named and (not named[0][0] or not others):
        return named[0][2], described
    if len(others) != 1:
        raise ValueError(
            f"its heading {', '.join(titles)[:200]!r} does not say which column has the names; call that one class"
        )
    return others[0], described


def _without_heading(rows: Rows, is_table: bool) -> tuple[int, set[int]]:
    columns = _columns(rows)
    first = next(iter(columns))
    name, *described = _worded(columns) or [first]
    is_numbered = name != first and all(map(str.isdigit, columns[first]))
    if is_numbered and not counts_up(columns[first]) and len(columns[name][0].split()) >= SENTENCE_WORDS:
        raise ValueError(f"the number {columns[first][0]} may be a class or an id; {ADD_A_HEADING}")
    if (is_table or described) and _stands_out([columns[at] for at in (name, *described)]):
        raise ValueError(
            f"the line {', '.join(filter(None, rows[0]))[:200]!r} may be a heading or a class; "
            f"delete it if it is a heading, and {ADD_A_HEADING}"
        )
    return name, set(described)


def _stands_out(columns: list[list[str]]) -> bool:
    """Whether the first row may be a heading, in words that bpre does not know."""
    names, *descriptions = columns
    if any(len(cells[0].split()) > 2 for cells in descriptions):
        return False
    if len(names) > 2 and names[0][0].isupper() and all(name[0].islower() for name in names[1:]):
        return True
    return any(
        " " not in top and len(below) > 1 and (all(" " in cell for cell in below) or top[0].isupper())
        for top, *below in descriptions
    )
