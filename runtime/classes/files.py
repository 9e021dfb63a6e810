"""Reading a class file, and telling which kind it is."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bpre.runtime.classes.documents import from_document, parse_json
from bpre.runtime.classes.entries import WORDNET_ID, Entries
from bpre.runtime.classes.label_maps import LABEL_MAP, from_label_map
from bpre.runtime.classes.text import from_text
from bpre.runtime.classes.wording import AS_TYPED
from bpre.runtime.classes.yaml_documents import parse_yaml
from bpre.runtime.errors import BpreError, UsageError

MAX_FILE_BYTES = 32 << 20
TABLES = (".csv", ".tsv")
YAML = (".yaml", ".yml")
SUFFIXES = (".txt", ".json", ".names", ".labels", ".pbtxt", ".md", ".xml", ".xlsx", *YAML, *TABLES)

BRACKETED = re.compile(r"""\s*(\{|\[\s*["'{\n]|\[[^\]]*\]\s*$)""")
YOLO_NAMES = re.compile(r"^names: *([\[{]|\n *(- |\d+:))", re.MULTILINE)
NOT_PLAIN_TEXT = re.compile(r"\s*(\{\\rtf|%PDF-)")
MARKUP = re.compile(r"\s*<([?!]|(?P<tag>\w+)[\s>](?s:.*)</(?P=tag)>)")
UNUSED_IDS = ("???", "N/A")  # how TensorFlow Lite and DETR fill the gaps in their numbers
IGNORED = "__ignore__"  # the first line of labelme's lists
NO_NAME = re.compile(rf"{WORDNET_ID}|/m/\w+|LABEL_\d+")
WESTERN_ODDS = 3  # how many times likelier Windows-1252 is than another code page, before a file is looked at


def read_class_file(path: Path) -> Entries:
    with text_of(path, "class file") as text:
        return _named(_parse(text, path.suffix.lower()))


@contextmanager
def text_of(path: Path, kind: str) -> Iterator[str]:
    """A file that a user wrote, in any encoding. A ValueError in the block is reported as a fault of that file."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BpreError(f"Cannot read the {kind} {path}: {error.strerror}.") from error
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{path} is over {MAX_FILE_BYTES >> 20} MB, the limit for a {kind}.")
    try:
        yield _plain(decode_text(data))
    except RecursionError as error:
        raise UsageError(f"Cannot use the {kind} {path}: it is nested too deeply.") from error
    except ValueError as error:
        raise UsageError(f"Cannot use the {kind} {path}: {str(error).rstrip('.')}.") from error


def decode_text(data: bytes) -> str:
    import chardet

    guesses = chardet.detect_all(data, True, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=MAX_FILE_BYTES)
    # From a few words alone, "zèbre" would pass for Czech.
    found = max(guesses, key=lambda guess: guess["confidence"] * WESTERN_ODDS ** (guess["encoding"] == "Windows-1252"))
    return data.decode(found["encoding"] or "utf-8", errors="replace")


def _plain(text: str) -> str:
    text = text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    text = re.sub(r"(?m)^```.*$", "", text)  # pasted from a chat or a wiki
    if "\0" in text or "\ufffd" in text or NOT_PLAIN_TEXT.match(text):
        raise ValueError("it is not plain text, or some of its letters are lost; save it as UTF-8 text, CSV or JSON")
    return text


def _parse(text: str, suffix: str) -> Entries:
    if MARKUP.match(text):
        raise ValueError("it is XML or HTML; copy the names to a text file, one on each line")
    if suffix == ".json":
        return from_document(parse_json(text))
    if suffix == ".pbtxt" or LABEL_MAP.search(text):
        return from_label_map(text)
    if BRACKETED.match(text):
        try:
            document = parse_json(text)
        except ValueError:  # what Python prints of a list or a dict is YAML
            document = parse_yaml(text)
        return from_document(document)
    is_yaml = suffix in YAML or YOLO_NAMES.search(text) or AS_TYPED.search(text)
    if is_yaml and not isinstance(document := parse_yaml(text), str):
        return from_document(document)
    return from_text(text, is_table=suffix in TABLES)


def _named(entries: Entries) -> Entries:
    if entries and all(NO_NAME.fullmatch(name) and not isinstance(value, dict) for name, value in entries):
        raise ValueError(
            f"it has only ids such as {entries[0][0]!r}, which mean nothing to a model; give the classes' names"
        )
    names = [name for name, _ in entries]
    fillers = {IGNORED, *(name for name in UNUSED_IDS if names.count(name) > 1)}  # a single one may be a class
    return [entry for entry in entries if entry[0] not in fillers]
