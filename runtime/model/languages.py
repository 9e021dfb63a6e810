"""Telling the user of prompts that a backbone cannot read. It would answer all the same, by chance."""

import logging
import string
import unicodedata
from collections.abc import Iterable

from bpre.runtime.model.bundle import DEFAULT_MODEL, Bundle

log = logging.getLogger(__name__)

SHOWN = 3  # words


def warn_of_unreadable(bundle: Bundle, prompts: Iterable[str]) -> None:
    """Only another script is noticed: a name in French looks too much like an English one."""
    if bundle.text.multilingual:
        return
    words = (word.strip(string.punctuation) for prompt in prompts if not prompt.isascii() for word in prompt.split())
    if foreign := [word for word in dict.fromkeys(words) if _in_another_script(word)]:
        shown = ", ".join(map(repr, foreign[:SHOWN])) + (" and more" if len(foreign) > SHOWN else "")
        log.warning(
            f"{bundle.backbone} reads only English, so it cannot tell what is meant by {shown}. Describe those classes "
            f"in English, or use a model that reads other languages: bpre export --backbone {DEFAULT_MODEL}, "
            f"then --model {DEFAULT_MODEL}."
        )


def _in_another_script(word: str) -> bool:
    latin = ["LATIN" in unicodedata.name(letter, "") for letter in word if letter.isalpha()]
    return 2 * sum(latin) < len(latin)
