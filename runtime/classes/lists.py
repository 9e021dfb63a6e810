"""The names in a list, without the bullets, numbers, ids and quotes that people and tools put round them."""

import re

from bpre.runtime.classes.entries import AS_A_JSON_LIST, WORDNET_ID, counts_up

BULLET = re.compile(r"[-*•]\s+(?P<name>.+)")
NUMBER = re.compile(r"\d+(?:[.):]\s+|[.):](?=\D)|\s+[-=:]\s+)(?P<name>.+)")
TOOL_LINES = (
    re.compile(rf"{WORDNET_ID}[\s,:]+(?P<name>.+)"),  # ImageNet's synsets
    re.compile(r"(?P<name>[^:]+):(?:\d+,\d+,\d+)?:[^:]*:[^:]*"),  # CVAT's labelmap.txt
    re.compile(r"\d{1,3} +\d{1,3} +\d{1,3} +(?P<name>\D.*)"),  # CamVid's colours
)
BARE_NUMBER = re.compile(r"(?P<number>\d{1,9})\s+(?P<name>\S.*)")
NUMBER_AFTER = re.compile(r"(?P<name>.*[^\s:=,])(?P<mark>\s?[:=,]\s?|\s)(?P<number>\d{1,9})")
SETTING = re.compile(r"\w+ ?= ?\S.*")
LONG_LIST = 10  # so many different things are not each counted by their place in the list


def unlisted(lines: list[str]) -> list[str]:
    return [_unquoted(name) for name in _unnumbered(lines)]


def _unnumbered(lines: list[str]) -> list[str]:
    for form in (BULLET, NUMBER, *TOOL_LINES):
        found = [form.fullmatch(line) for line in lines]
        if all(found):
            return [match["name"] for match in found if match]
        if sum(map(bool, found)) > max(1, (len(lines) - 1) // 2):
            raise ValueError(
                f"the line {lines[found.index(None)]!r} is unlike the others, and may be a heading or a class; "
                "delete it, or write it as they are"
            )
    if len(before := [match for line in lines if (match := BARE_NUMBER.fullmatch(line))]) == len(lines):
        return _without_numbers(before, _are_ids_before(before)) or lines
    if len(after := [match for line in lines if (match := NUMBER_AFTER.fullmatch(line))]) == len(lines):
        return _without_numbers(after, _are_ids_after(after)) or lines
    if all(map(SETTING.fullmatch, lines)) and any(line.startswith(("classes", "names")) for line in lines):
        raise ValueError("it holds settings, not classes; give the file that has the names")
    return lines


def _are_ids_before(lines: list[re.Match[str]]) -> bool | None:
    """As in Teachable Machine's `0 cat`, but not in `10 mph`. None if it cannot be told."""
    numbers, names = [int(line["number"]) for line in lines], [line["name"].lower() for line in lines]
    counted = counts_up([line["number"] for line in lines])
    if len(set(names)) < len(names):
        return None if counted else False
    if numbers != sorted(set(numbers)):
        return False
    none, one = (name.split()[0] for name in [*names, *names][:2])
    is_amount = none in ("people", f"{one}s", f"{one}es")  # 0 cars, 1 car
    return True if len(lines) > LONG_LIST or (counted and numbers[0] == 0 and not is_amount) else None


def _are_ids_after(lines: list[re.Match[str]]) -> bool | None:
    """As in `cat: 0`, but not in `gate 1`. None if it cannot be told."""
    if not counts_up([line["number"] for line in lines]) or len({line["name"] for line in lines}) < len(lines):
        return False
    return True if len(lines) > LONG_LIST or all(line["mark"].strip() for line in lines) else None


def _without_numbers(lines: list[re.Match[str]], are_ids: bool | None) -> list[str]:
    if are_ids is None:
        raise ValueError(
            f"the numbers in {lines[0][0]!r}, ... may count the lines or belong to the names; "
            f'delete them, {AS_A_JSON_LIST}: ["1 person", "2 people"]'
        )
    return [line["name"] for line in lines] if are_ids else []


def _unquoted(name: str) -> str:
    name = name.strip()
    if len(name) > 1 and name[0] + name[-1] in ('""', "''", "“”"):
        return name[1:-1].replace('""', '"')
    if name.startswith('"') and name.count('"') == 1:
        raise ValueError(f"the quote in {name!r} is never closed; close it, or remove it")
    return name
