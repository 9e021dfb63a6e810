"""Classes from lines of text: a list of names, or a table."""

import csv
import itertools
import re

from bpre.runtime.classes.entries import MAX_PROMPT_CHARACTERS, MAX_PROMPTS, Entries, check_entry_count, split_names
from bpre.runtime.classes.tables import from_rows, is_heading

MAX_LINE_CHARACTERS = 1 << 20
MAX_CELLS = 1_000_000
LINE = re.compile(r"^[^\S\n]*\S.*\n?", re.MULTILINE)
COMMENT = re.compile(r"\s*(#(?![\d,;\t])|sep=.$|---$)")
COMMENT_AFTER = re.compile(r" #\s.*|  #.*|\t#\s.*")  # but not "pump #2"
NUMBERED_ROW = re.compile(r"\d+[,;] ?\D")


def from_text(text: str, *, is_table: bool) -> Entries:
    """Outside a table, a comma is part of a name."""
    lines = [line[0] for line in itertools.islice(LINE.finditer(text), 2 * MAX_PROMPTS)]
    check_entry_count(len(lines) - 1)
    if max(map(len, lines), default=0) > MAX_LINE_CHARACTERS or sum(map(text.count, "\t;,")) > MAX_CELLS:
        raise ValueError(f"the limit is {MAX_CELLS:,} cells, and {MAX_LINE_CHARACTERS >> 20} MB in a line")
    lines = [line for line in lines if not COMMENT.match(line)]
    if any("|" in line and set(line) <= set("|-: \n") for line in lines):
        raise ValueError("it is a Markdown table; save it as CSV, or put one name on each line")
    if not is_table:
        lines = [COMMENT_AFTER.sub("", line).rstrip() for line in lines]
        is_table = _is_table(lines)
    if len(lines) == 1 or (not is_table and any(map(_is_wrapped, lines))):
        rows = [[name] for line in lines for name in split_names(line.strip().replace("\t", ","))]
    elif is_table:
        rows = table_rows(lines)
    else:
        rows = [line.split("\t") for line in lines]
    rows = [cells for row in rows if any(cells := [cell.strip() for cell in row])]
    check_entry_count(len(rows) - 1)
    if long := next((cell for row in rows for cell in row if len(cell) > MAX_PROMPT_CHARACTERS), None):
        raise ValueError(f"{long[:60]!r}... is too long: a model reads about 50 words; shorten it")
    return from_rows(rows, is_table=is_table)


def _is_table(lines: list[str]) -> bool:
    """Whether CSV was saved under another suffix."""
    if len(lines) < 2 or not all("," in line[:-1] or ";" in line[:-1] for line in lines):
        return False
    return is_heading(re.split("[,;]", lines[0])) or all(map(NUMBERED_ROW.match, lines))


def _is_wrapped(line: str) -> bool:
    """Whether this is a list with commas that goes on in the next line."""
    return line.endswith(",") and "," in line.rstrip(", ") and "\t" not in line


def table_rows(lines: list[str]) -> list[list[str]]:
    """The cells of lines that keep their endings. Raises ValueError."""
    # The mark that most lines have; a comma is the likeliest to be part of a sentence.
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]
    delimiter = max("\t;,", key=lambda mark: sum(mark in line for line in unquoted) or -(mark != ","))
    try:
        return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise ValueError(f"it is not valid CSV ({error}); check its double quotes") from error
