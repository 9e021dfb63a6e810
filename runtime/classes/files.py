"""Class names and descriptions from text, as editors, spreadsheets and people write it."""

import csv
import io
import json
import logging
import re
from pathlib import Path
from typing import Any

from bpre.runtime.errors import BpreError, UsageError

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 32 << 20
TABLES = (".csv", ".tsv")
SUFFIXES = (".txt", ".json", ".names", ".yaml", ".yml", ".md", ".xlsx", *TABLES)
NAME_HEADINGS = re.compile(r"(class|label|category)[ _]?names?|class(es)?|categor(y|ies)|labels?|names?", re.I)
DESCRIPTION_HEADINGS = re.compile(r"description|prompt|sentence|text", re.I)
ALSO_CLASSES = ("label", "name", "labels", "names")  # as in: label, no label

Entries = list[tuple[str, Any]]  # a name, and its descriptions or prototype, if any


def split_names(text: str) -> list[str]:
    """`a,b,c`, where a name that holds a comma stands in double quotes."""
    delimiter = "," if "," in text else ";"
    return next(
        csv.reader([" ".join(text.split()).removesuffix(delimiter)], delimiter=delimiter, skipinitialspace=True), []
    )


def read_class_file(path: Path) -> Entries:
    import ftfy

    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BpreError(f"Cannot read the class file {path}: {error.strerror}.") from error
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{path} is over {MAX_FILE_BYTES >> 20} MB, the limit for a class file.")
    try:
        text = ftfy.guess_bytes(data)[0].lstrip("\ufeff").rstrip("\x1a")
        text = re.sub(r"(?m)^```.*$", "", text)  # pasted from a chat or a wiki
        if "\0" in text or text.startswith("{\\rtf"):
            raise ValueError("it is not plain text; save it as UTF-8 text, CSV or JSON")
        if path.suffix.lower() == ".json" or text.lstrip().startswith(("{", '["', "[\n", "[\r")):
            return _from_json(text)
        return _from_rows(_rows(text, path.suffix.lower() in TABLES), path.suffix.lower() in TABLES)
    except (ValueError, csv.Error, RecursionError) as error:
        raise UsageError(f"Cannot use the class file {path}: {error}.") from error


def _from_json(text: str) -> Entries:
    try:
        found = json.loads(text, object_pairs_hook=tuple)  # pairs, so that a repeated name is seen
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON at line {error.lineno}, column {error.colno} ({error.msg})") from error
    if isinstance(found, tuple) and len(found) == 1 and NAME_HEADINGS.fullmatch(found[0][0]):
        found = found[0][1]
    if isinstance(found, tuple) and _counts([key for key, _ in found]) and all(isinstance(v, str) for _, v in found):
        found = [name for _, name in found]  # {"0": "cat", "1": "dog"}
    if isinstance(found, tuple):
        return list(found)
    if isinstance(found, list) and all(isinstance(name, str) for name in found):
        return [(name, None) for name in found]
    raise ValueError('it must be ["name", ...] or {"name": ["description", ...], ...}')


def _rows(text: str, table: bool) -> list[list[str]]:
    """The cells of each line that has any. Outside a table, a comma is part of a name."""
    lines = [line for line in io.StringIO(text, newline=None) if not re.match(r"\s*(#(?![\d,;\t])|sep=.$|---$)", line)]
    if sum(bool(line.strip()) for line in lines) == 1:
        return [[name] for name in split_names("".join(lines).replace("\t", ","))]
    delimiter = "\t"
    if table:  # the mark that most lines have; a comma is the likeliest to be part of a sentence
        unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]
        delimiter = max("\t;,", key=lambda mark: sum(mark in line for line in unquoted) or -(mark != ","))
    rows = [
        [cell.strip() for cell in row]
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=table)
    ]
    return [row for row in rows if any(row)]


def _from_rows(rows: list[list[str]], table: bool) -> Entries:
    """The first column, or the one so headed, names the classes. Later ones describe them."""
    width = max(map(len, rows), default=0)
    columns = [column for column in zip(*(row + [""] * (width - len(row)) for row in rows), strict=True) if any(column)]
    if not columns:
        return []
    start, name, described = _heading(columns, table)
    if not start and len(columns) > 1 and _counts(list(columns[0])):
        name, described = 1, described[1:]
    names = _unlisted([cell.rstrip(",;") for cell in columns[name][start:]])
    descriptions = [[columns[at][row] for at in described if columns[at][row]] for row in range(start, len(rows))]
    if not described:
        return [(name, None) for name in names]
    merged: dict[str, list[str]] = {}  # a class may have a row for each of its descriptions
    for key, sentences in zip(names, descriptions, strict=True):
        merged.setdefault(key, []).extend(sentences)
    return list(merged.items())


def _heading(columns: list[tuple[str, ...]], table: bool) -> tuple[int, int, list[int]]:
    """The first row of classes, the column of their names, and the columns of their descriptions."""
    for row in range(min(len(columns[0]), 4 if table else 1)):  # a table may have a title above its heading
        cells = [column[row] for column in columns]
        titled = [at for at, cell in enumerate(cells) if NAME_HEADINGS.fullmatch(cell.rstrip(":"))]
        if titled and len(cells) == 1 and (row or (cells[0].lower() in ALSO_CLASSES and not table)):
            raise ValueError(
                f"the line {cells[0]!r} may be a heading or a class; delete a heading and all above it, "
                'or write the names as a JSON list: ["label", "no label"]'
            )
        if titled:
            log.info("The class file's heading is: %s", ", ".join(cells))
            name = next((at for at in titled if not _counts(list(columns[at][row + 1 :]))), titled[0])
            return row + 1, name, [at for at, cell in enumerate(cells) if DESCRIPTION_HEADINGS.search(cell)]
    if columns[0][0].endswith(":") and not columns[0][-1].endswith(":"):
        return 1, 0, list(range(1, len(columns)))
    return 0, 0, list(range(1, len(columns)))


def _unlisted(names: list[str]) -> list[str]:
    """The names without the bullets or numbers of a list."""
    if all(re.match(r"[-*•]\s", name) for name in names):
        return [name[1:].strip(" \t\"'") for name in names]
    numbered = [match for name in names if (match := re.fullmatch(r"(\d+)([.):]\s*|\s+)(\D.*)", name))]
    if len(numbered) < len(names) or not _counts([match[1] for match in numbered]):
        return names
    if not numbered[0][2].strip():
        raise ValueError(
            f"the numbers in {names[0]!r}, {names[1]!r}, ... may count the lines or belong to the names; "
            'delete them, or write the names as a JSON list: ["1 person", "2 people"]'
        )
    return [match[3] for match in numbered]


def _counts(cells: list[str]) -> bool:
    """Whether these are 0, 1, 2, ... or 1, 2, 3, ..."""
    return len(cells) > 1 and any(cells == [str(first + at) for at in range(len(cells))] for first in (0, 1))
