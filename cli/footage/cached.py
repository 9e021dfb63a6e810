"""A model that never encodes the same pixels twice, in one run or over several."""

import hashlib
import threading
from collections.abc import Sequence
from dataclasses import replace

from bpre.cli.evaluation.cache import EmbeddingCache, open_cache
from bpre.runtime.backends.tensor import Tensor
from bpre.runtime.model.model import Model, Prepared


class CachedModel(Model):
    """Its key is what the encoder would be given, so the cache can change no answer."""

    _opened: EmbeddingCache | None = None
    _opening = threading.Lock()  # workers ask at the same moment, and SQLite lets only one of them set up a new file

    @property
    def _cache(self) -> EmbeddingCache:
        with self._opening:
            self._opened = self._opened or open_cache(self, "by pixels")
            return self._opened

    def encode_ahead(self, prepared: Prepared) -> Prepared:
        return self._recalled(prepared) or super().encode_ahead(prepared)

    def encode_together(self, frames: Sequence[Prepared]) -> list[Prepared]:
        return super().encode_together([self._recalled(frame) or frame for frame in frames])

    def embed(self, prepared: Prepared) -> Tensor:
        if recalled := self._recalled(prepared):
            return super().embed(recalled)
        embeddings = super().embed(prepared)
        self._cache.add(_key(prepared), embeddings.read(), blank=False)
        return embeddings

    def _recalled(self, prepared: Prepared) -> Prepared | None:
        stored = self._cache.get(_key(prepared))
        return replace(prepared, embeddings=memoryview(stored), ticket=None) if stored else None


def _key(prepared: Prepared) -> bytes:
    return hashlib.sha256(prepared.upload).digest()
