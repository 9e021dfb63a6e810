"""Times in a table's cells. What cannot be read, or can be read in two ways, raises ValueError and names its row."""

import itertools
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

DAY = 86400
MILLISECONDS_FROM = 1e11  # as seconds, that is the year 5138
SPREADSHEET_DAYS = range(40_000, 55_000)  # the years 2009 to 2050, in a cell that has lost its format
ROUNDED = re.compile(r"\d(?:[.,]\d+)?E\+\d+")
NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?")
GROUPED = re.compile(r"\d{1,3}([,. '])\d{3}(?:\1\d{3})+(?:[.,]\d+)?|\d{1,3}[,. ']\d{3}[.,]\d+|\d{1,3}[ ']\d{3}")
DURATION = re.compile(r"(?:(?:(\d+):)?(\d+):(?=[0-5]\d(?!\d)))?(\d+(?:[.,]\d+)?) ?s?")
CLOCK = re.compile(
    r"(?:^|(?<=[ T_]))(?P<hours>[01]?\d|2[0-3]):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))? ?"
    r"(?:(?P<half>[AP])\.?M\.?)? ?(?:Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<zone>\d\d):?(?P<zone_minutes>\d\d)?)?$"
)
DATES = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%d %b %Y", "%b %d %Y", "%d %b %y")
AS_ISO = "as in 2026-01-31 18:05:00"


def seconds_into(cell: str, row: int) -> float:
    """A place in a video."""
    if re.search(r"[AP]M$", cell.upper()) and (clock := CLOCK.match(_tidy(cell))):  # a spreadsheet took it for one
        return _seconds_of_day(clock)
    if not (found := DURATION.fullmatch(cell)):
        raise ValueError(f"row {row} has {cell[:40]!r} for a place in the video; write 90.5, 1:30.5 or 0:01:30.5")
    hours, minutes, seconds = (_number(part or "0") for part in found.groups())
    return 3600 * hours + 60 * minutes + seconds


def moments(cells: Mapping[int, str]) -> dict[int, float]:
    """One camera's times by their rows, as seconds. Only their differences mean anything."""
    cells = {row: _tidy(cell) for row, cell in cells.items()}
    if empty := [row for row, cell in cells.items() if not cell]:
        raise ValueError(f"row {empty[0]} has no time, and others have; fill it in, or remove the column")
    if rounded := [row for row, cell in cells.items() if ROUNDED.fullmatch(cell)]:
        raise ValueError(f"a spreadsheet has rounded the time in row {rounded[0]}; save it with all its digits")
    if all(NUMBER.fullmatch(cell) or GROUPED.fullmatch(cell) for cell in cells.values()):
        return _counted(cells)
    return _dated(cells)


def _counted(cells: Mapping[int, str]) -> dict[int, float]:
    values = {row: _number(_ungrouped(cell)) for row, cell in cells.items()}
    fine = [row for row, cell in cells.items() if re.search(r"[.,]\d{4}", cell)]
    if fine and all(int(value) in SPREADSHEET_DAYS for value in values.values()):
        raise ValueError(
            f"{cells[fine[0]]} in row {fine[0]} may be seconds or a spreadsheet's count of days; "
            f"write seconds with up to three decimals, or dates {AS_ISO}"
        )
    unit = 1000 if min(values.values()) >= MILLISECONDS_FROM else 1
    return {row: value / unit for row, value in values.items()}


def _ungrouped(cell: str) -> str:
    """Without the marks between its thousands."""
    return cell.replace(cell.lstrip("0123456789")[0], "") if GROUPED.fullmatch(cell) else cell


def _dated(cells: Mapping[int, str]) -> dict[int, float]:
    clocks = {row: CLOCK.search(cell) for row, cell in cells.items()}
    times = {row: _seconds_of_day(clock) if clock else 0.0 for row, clock in clocks.items()}
    dates = {row: cells[row][: clock.start()] if clock else cells[row] for row, clock in clocks.items()}
    if any(dates.values()):
        return {row: DAY * day + times[row] for row, day in _days(dates, cells).items()}
    for (_, before), (row, time) in itertools.pairwise(times.items()):
        if before - time > DAY / 2:
            raise ValueError(f"the time in row {row} may be of the next day or the same; add the date, {AS_ISO}")
    return times


def _days(dates: Mapping[int, str], cells: Mapping[int, str]) -> dict[int, int]:
    """One way of writing must read them all. Several may, if they agree on how far apart the days are."""
    is_dotted = all(re.match(r"\d+\.\d+\.", text) for text in dates.values())  # nobody puts the month first so
    forms = [form for form in DATES if not (is_dotted and form.startswith("%m"))]
    if all(re.match(r"\d\d-\d\d-\d\d(?!\d)", text) for text in dates.values()):  # only so may a short year be first
        forms.append("%y %m %d")
    for row, text in dates.items():
        if not (forms := [form for form in forms if _day(text, form)]):
            raise ValueError(f"row {row} has the time {cells[row][:40]!r}; write all as seconds, or all {AS_ISO}")
    first, *others = ({row: _day(text, form) for row, text in dates.items()} for form in forms)
    top = next(iter(dates))
    for other in others:
        if row := next((row for row in dates if first[row] - first[top] != other[row] - other[top]), 0):
            raise ValueError(f"{cells[row]!r} in row {row} can be read as several dates; write dates {AS_ISO}")
    return first


@lru_cache(maxsize=1 << 14)
def _day(text: str, form: str) -> int:
    """0 if it is not a date of this form."""
    parts = re.findall(r"\d+|[A-Z]{3}", re.sub(r"(?<=[A-Z]{3})[A-Z]+|^(MON|TUE|WED|THU|FRI|SAT|SUN)\w*", "", text))
    with suppress(ValueError):
        return datetime.strptime(" ".join(parts), form).toordinal()
    return 0


def _seconds_of_day(clock: re.Match[str]) -> float:
    hours = int(clock["hours"]) % 12 + 12 * (clock["half"] == "P") if clock["half"] else int(clock["hours"])
    zone = (60 * int(clock["zone"] or 0) + int(clock["zone_minutes"] or 0)) * (-1 if clock["sign"] == "-" else 1)
    return 60 * (60 * hours + int(clock["minutes"]) - zone) + _number(clock["seconds"] or "0")


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def _tidy(cell: str) -> str:
    return " ".join(cell.upper().split())
