"""What every kind of class file is read into, and the limits that they share."""

import csv
import re
from typing import Any

from bpre.runtime.errors import UsageError

MAX_CLASSES = 5_000
MAX_PROMPTS = 150_000
MAX_PROMPT_CHARACTERS = 2_000  # far more than CLIP's 77 tokens can hold

WORDNET_ID = r"n\d{8}"
# What stands for a class or goes with it, and says nothing of its looks: numbers, colours, and the ids of data sets.
CODE = re.compile(rf"[-+(\[]?\d[\d\s.,;%)\]]*|#[0-9a-fA-F]{{3,8}}|{WORDNET_ID}|/[mg]/\w+")
AS_A_JSON_LIST = "or write the names as a JSON list"

Entries = list[tuple[str, Any]]  # a name, and its descriptions, wording or prototype, if any


def split_names(text: str) -> list[str]:
    """`a,b,c`, where a name that holds a comma stands in double quotes."""
    delimiter = "," if "," in text else ";"
    line = " ".join(text.split()).removesuffix(delimiter)
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error as error:
        raise UsageError(f"The name {line[:60]!r}... is too long. Put commas between the names.") from error


def counts_up(cells: list[str]) -> bool:
    """Whether these are 0, 1, 2, ... or 1, 2, 3, ..., with or without zeros in front."""
    numbers = [cell.lstrip("0") or "0" for cell in cells if cell]
    return len(cells) > 1 and any(numbers == [str(first + at) for at in range(len(cells))] for first in (0, 1))


def check_entry_count(count: int) -> None:
    if count > MAX_PROMPTS:
        raise ValueError(f"it is too long: the limit is {MAX_CLASSES:,} classes and {MAX_PROMPTS:,} prompts")
