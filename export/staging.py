"""Writing a bundle so that its folder holds the old one or the new one, and nothing of the user's is lost."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from bpre.runtime.errors import BpreError, UsageError
from bpre.runtime.model.bundle import MANIFEST, is_bundle

WORKSHOP = ".bpre-export"  # inside the destination, which may be a mount point or the current folder


@contextmanager
def staged(out: Path, option: str = "--out") -> Iterator[Path]:
    """An empty folder, whose files become the bundle in `out` if the block ends well. Errors name the `option`."""
    workshop = out / WORKSHOP
    try:
        created = not out.exists()
        if not (created or is_bundle(out) or (out.is_dir() and {*out.iterdir()} <= {workshop, out / "lost+found"})):
            raise UsageError(
                f"{out} exists and is not a bundle, so it is left alone. Give {option} a new or empty folder."
            )
        workshop.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(workshop / "lock", timeout=0):
            new, old = workshop / "new", workshop / "old"
            try:
                for folder in (new, old):
                    shutil.rmtree(folder, ignore_errors=True)  # left by an export that was killed
                    folder.mkdir()
                yield new
                _swap(new, out, old)
            finally:
                shutil.rmtree(workshop, ignore_errors=True)
                if created:
                    with suppress(OSError):  # it holds the bundle
                        out.rmdir()
    except filelock.Timeout as error:
        raise BpreError(f"Another export is writing {out}. Wait for it, or give another {option}.") from error
    except OSError as error:
        cause = error.strerror or error
        raise BpreError(f"Cannot write {out}: {cause}. Make room, or give another {option}.") from error


def _swap(new: Path, out: Path, old: Path) -> None:
    """Only renames touch `out`, the manifest's comes last, and an interruption undoes them."""
    for path in new.iterdir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
    arriving = {path.name for path in new.iterdir()} - {MANIFEST}
    listed = json.loads((out / MANIFEST).read_bytes()).get("hashes", ()) if is_bundle(out) else ()
    moves = [(path, old / path.name) for path in out.iterdir() if path.is_file() and path.name in {*listed, *arriving}]
    moves += [(new / name, out / name) for name in arriving]
    done = []
    try:
        for source, destination in moves:
            done.append((source, destination))
            source.replace(destination)
        (new / MANIFEST).replace(out / MANIFEST)
    except BaseException:
        if (new / MANIFEST).exists():
            for source, destination in reversed(done):
                if not source.exists():
                    destination.replace(source)
        raise
