"""Results go to stdout, and everything else to stderr. Users' text is never read as markup."""

import json
import logging
import sys

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.segment import Segments
from rich.table import Table

output = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200)
errors = Console(markup=False, emoji=False, highlight=False, stderr=True)


def progress() -> Progress:
    """Bars that show on a terminal alone, and vanish when done."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    return Progress(*columns, console=errors, transient=True, redirect_stdout=False, disable=not errors.is_terminal)


def print_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False), flush=True)


def print_cells(headings: list[str], sections: list[list[list[str]]], words: int, wrap_headings: bool = True) -> None:
    """Each section is some rows. The first `words` columns are set left, and the figures after them right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, heading in enumerate(headings):
        texts = [*(heading.split() if wrap_headings else [heading]), *(row[at] for rows in sections for row in rows)]
        table.add_column(heading, justify="left" if at < words else "right", width=max(map(cell_len, texts)))
    for rows in sections:
        for row in rows:
            table.add_row(*row)
        table.add_section()
    # A narrow terminal may wrap the lines, but never cuts a figure short.
    output.print(Segments(output.render(table, output.options.update_width(1000))), crop=False)


def printable(text: str) -> str:
    """`text` with the characters that would command a terminal spelled out."""
    return "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)


class LogHandler(logging.Handler):
    """Prints above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "" if record.levelno < logging.WARNING else f"{record.levelname.capitalize()}: "
        errors.print(prefix + printable(record.getMessage()), soft_wrap=True)
