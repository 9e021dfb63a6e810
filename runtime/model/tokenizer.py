"""A bundle's tokenizer, with the same ids as open_clip's, and without torch."""

import functools
import html
import string
from collections.abc import Callable, Sequence
from typing import Any

import ftfy
import tokenizers

from bpre.runtime.errors import BpreError, UsageError
from bpre.runtime.model.bundle import TOKENIZER, Bundle

MAX_CHARACTERS = 4000  # far more than any context holds; it spares a pasted book the cleaning
PUNCTUATION = {**dict.fromkeys(map(ord, string.punctuation)), ord("_"): " "}
CLEANING: dict[str, Callable[[str], str]] = {  # the steps that a manifest may name
    "mend": ftfy.fix_text,
    "unescape": html.unescape,
    "single_spaces": lambda text: " ".join(text.split()),
    "no_punctuation": lambda text: text.translate(PUNCTUATION),
    "lower": str.lower,
}


class Tokenizer:
    def __init__(self, bundle: Bundle) -> None:
        tokenizer: Any = tokenizers.Tokenizer.from_file(str(bundle.path(TOKENIZER)))
        # Python 3.10 gets a version before 1.0, which has no compile step.
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        self._limit = bundle.text.context_length
        if unknown := set(bundle.text.cleaning) - set(CLEANING):
            raise BpreError(
                f"{bundle.folder} cleans its prompts in ways that this bpre lacks: {unknown}. Upgrade bpre."
            )
        self._cleaning = [CLEANING[step] for step in bundle.text.cleaning]

    def encode(self, prompts: Sequence[str]) -> list[list[int]]:
        return [self.encode_one(prompt) for prompt in prompts]

    def encode_one(self, prompt: str) -> list[int]:
        """A prompt's ids, unpadded, up to its end-of-text."""
        size = f"{len(prompt):,} characters"
        if len(prompt) <= MAX_CHARACTERS:
            cleaned = functools.reduce(lambda text, step: step(text), self._cleaning, prompt)
            ids = self._tokenizer.encode(cleaned).ids
            if len(ids) <= self._limit:
                return list(ids)
            size = f"{len(ids)} tokens"
        raise UsageError(
            f"The prompt {prompt[:60] + '...'!r} is too long for the model: it has {size}, and the limit is "
            f"{self._limit} tokens, or somewhat fewer words. Shorten it, or split it into several descriptions."
        )
