"""CLIP's tokenizer, with the same ids as open_clip's, and without torch."""

import html
from collections.abc import Sequence
from typing import Any

import ftfy
import tokenizers

from bpre.runtime.errors import UsageError
from bpre.runtime.model.bundle import TOKENIZER, Bundle

MAX_CHARACTERS = 4000  # far more than 77 tokens can hold; it spares a pasted book the cleaning


class Tokenizer:
    def __init__(self, bundle: Bundle) -> None:
        tokenizer: Any = tokenizers.Tokenizer.from_file(str(bundle.path(TOKENIZER)))
        # Python 3.10 gets a version before 1.0, which has no compile step.
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        self._limit = bundle.context_length

    def encode(self, prompts: Sequence[str]) -> list[list[int]]:
        """Each prompt's ids, unpadded, from start-of-text to end-of-text."""
        return [self._encode(prompt) for prompt in prompts]

    def _encode(self, prompt: str) -> list[int]:
        size = f"{len(prompt):,} characters"
        if len(prompt) <= MAX_CHARACTERS:
            ids = self._tokenizer.encode(_clean(prompt)).ids
            if len(ids) <= self._limit:
                return list(ids)
            size = f"{len(ids)} tokens"
        raise UsageError(
            f"The prompt {prompt[:60] + '...'!r} is too long for CLIP: it has {size}, and the limit is "
            f"{self._limit} tokens (about 60 English words). Shorten it, or split it into several descriptions."
        )


def _clean(text: str) -> str:
    """The cleaning that CLIP's training captions had."""
    return " ".join(html.unescape(html.unescape(ftfy.fix_text(text))).split()).lower()
