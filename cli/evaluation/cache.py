"""Embeddings on disk, keyed by each image's content. Each is committed at once, so an interrupted run loses none."""

import logging
import sqlite3
import threading
from pathlib import Path
from typing import Any

import numpy as np

from bpre.runtime.errors import BpreError
from bpre.runtime.model.model import Model
from bpre.runtime.storage import cache_path

log = logging.getLogger(__name__)


class EmbeddingCache:
    """Once `keys` has a digest for each frame, it reads like an array (frames, views, width), without holding one."""

    def __init__(self, path: Path, shape: tuple[int, int]) -> None:
        self.keys: list[bytes] = []
        self._path, self._shape, self._lock = path, shape, threading.Lock()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._database = _connect(path)
        except (OSError, sqlite3.Error) as error:
            log.warning("Cannot use the cache %s (%s), so these embeddings will not be kept.", path, error)
            self._database = _connect("")  # SQLite's own temporary file

    def __contains__(self, key: bytes) -> bool:
        return bool(self._execute("SELECT 1 FROM embeddings WHERE key = ?", key))

    def __getitem__(self, frames: np.ndarray) -> np.ndarray:
        rows = [self.get(self.keys[frame]) for frame in frames]
        return np.frombuffer(b"".join(rows), np.float32).reshape(-1, *self._shape)

    def get(self, key: bytes) -> bytes:
        """Nothing, if it has none for this key."""
        row = self._execute("SELECT data FROM embeddings WHERE key = ?", key)
        return row[0] if row else b""

    def add(self, key: bytes, embeddings: memoryview, blank: bool) -> None:
        self._execute("INSERT OR IGNORE INTO embeddings VALUES (?, ?, ?)", key, blank, embeddings.tobytes())

    def is_blank(self, key: bytes) -> bool:
        return bool(self._execute("SELECT 1 FROM embeddings WHERE key = ? AND blank", key))

    def _execute(self, statement: str, *values: bytes | bool) -> Any:
        try:
            with self._lock:
                return self._database.execute(statement, values).fetchone()
        except sqlite3.Error as error:
            raise BpreError(f"The cache {self._path} failed ({error}). Make room on its disk, or delete it.") from error


def open_cache(model: Model, *preparation: object) -> EmbeddingCache:
    """That of this encoder on this device. `preparation` is all else, beside a key, that an embedding depends on."""
    bundle, views = model.bundle, model.views
    encoder = bundle.digest(model.encoder.variant.file), model.backend.identity()
    path = cache_path("embeddings", encoder, (*preparation, views, model.seed if views > 1 else None))
    return EmbeddingCache(path, (views, bundle.width))


def _connect(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
    database.executescript("""
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = NORMAL;
        CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, blank INTEGER NOT NULL, data BLOB NOT NULL);
    """)
    return database
