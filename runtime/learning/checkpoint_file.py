"""A checkpoint on disk, with its lock, its backups, and the journal of the examples taught since it was saved."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from bpre.runtime.errors import BpreError
from bpre.runtime.learning.checkpoint import Checkpoint
from bpre.runtime.learning.checkpoint_format import DAMAGE, decode, encode, read_metadata
from bpre.runtime.learning.examples import Example, not_replaced, with_examples
from bpre.runtime.storage import PRIVATE, copy_access, write_atomically

log = logging.getLogger(__name__)


def journal_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.journal")


def read_checkpoint(path: Path) -> Checkpoint:
    """With the examples of its journal. It needs no lock."""
    # The journal comes first: if a save slips in between, the newer checkpoint holds all that the journal did.
    journal, its_metadata, file = None, dict[str, str](), journal_path(path.resolve())
    with _reading(file), suppress(FileNotFoundError):
        journal, its_metadata = decode(file, file.read_bytes())
    with _reading(path):
        read_metadata(path)  # before a file that may be a long video is read whole
        checkpoint, metadata = decode(path, path.read_bytes())
    if not journal or its_metadata.get("extends") != metadata["sha256"]:
        return checkpoint
    return replace(checkpoint, examples=with_examples(checkpoint.examples, journal.examples), taught_is_stale=True)


def camera_of(path: Path) -> str | None:
    """The camera that a checkpoint watched last, if it says."""
    with _reading(path):
        return json.loads(read_metadata(path)["about"]).get("camera")


def backbone_of(path: Path) -> str:
    with _reading(path):
        return str(json.loads(read_metadata(path)["about"])["backbone"])


def write_checkpoint(path: Path, checkpoint: Checkpoint, old: Checkpoint | None, keep_old: bool = False) -> int:
    """Write over `old`, and return the bytes written. The caller holds the lock.

    If classes or examples would be lost, perhaps by a slip of the finger after months of work, `old` stays beside it.
    """
    data, written = _encoded(path, checkpoint), 0
    losses = _losses(old, checkpoint) if old else ""
    if old and (losses or keep_old):
        kept = _encoded(path, old)
        backup = path.with_name(f"{path.stem}.before-edit-{hashlib.sha256(kept).hexdigest()[:8]}{path.suffix}")
        written = _write(backup, kept, path)
        log.warning("%s %s. The old file is kept as %s.", path, losses or "is reset", backup.name)
    written += _write(path, data, path)
    with suppress(OSError):  # one that stays extends an older checkpoint, and is passed over
        journal_path(path).unlink(missing_ok=True)
    return written


def write_journal(path: Path, saved: Checkpoint, examples: Sequence[Example]) -> int:
    """Keep `examples` beside the checkpoint `saved` at `path`, at a small part of the cost of a save."""
    with _reading(path):
        checksum = read_metadata(path)["sha256"]
    journal = Checkpoint(saved.backbone, saved.weights, saved.method, saved.state_version, {}, {}, {}, tuple(examples))
    return _write(journal_path(path), _encoded(path, journal, checksum), path)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Be the only writer of the checkpoint at `path`. The system frees the lock however the process ends."""
    import filelock

    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"), thread_local=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise BpreError(f"{path} is in use by another run. Stop that one, or give this one its own file.") from None
    except OSError as error:
        raise BpreError(f"Cannot write a checkpoint in {path.parent}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BpreError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error
    except DAMAGE as error:
        raise BpreError(
            f"{path} is damaged, or is not a bpre checkpoint. It was left untouched: "
            "restore a backup, or name another file to start afresh."
        ) from error


def _encoded(path: Path, checkpoint: Checkpoint, extends: str | None = None) -> bytes:
    try:
        return encode(checkpoint, extends)
    except ValueError as error:
        raise BpreError(f"Did not save {path}, as {error}. Any earlier checkpoint there is intact.") from error


def _write(path: Path, data: bytes, like: Path) -> int:
    try:
        write_atomically(path, data, path.with_name(f".{like.name}.part"), PRIVATE)
    except OSError as error:
        raise BpreError(f"Cannot save {path}: {error.strerror}. Any earlier checkpoint there is intact.") from error
    copy_access(like, path)
    return len(data)


def _losses(old: Checkpoint, new: Checkpoint) -> str:
    if classes := old.classes_missing_from(new.classes):
        return f"drops the classes {classes[:10]}"
    lost = _image_ids(old.examples) - _image_ids(new.examples)
    if lost and old.framing.fit != new.framing.fit:  # which gives each image another id
        lost &= _image_ids(not_replaced(old.examples, new.examples))
        if not lost:
            return f"now has its examples with the fit {new.framing.fit}"
    return f"drops {len(lost)} of its examples" if lost else ""


def _image_ids(examples: Sequence[Example]) -> set[str]:
    return {image for example in examples for image in example.merged or [example.id]}
