"""A labelled data set as embeddings, and the .npz files that hold one ready made."""

import re
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bpre.cli.evaluation.orders import Rows, unit
from bpre.models.backbones import BACKBONES
from bpre.runtime.errors import BpreError, UsageError
from bpre.runtime.imaging.framing import WHOLE, Framing

if TYPE_CHECKING:
    from bpre.cli.evaluation.tuner import TextTower


@dataclass(frozen=True)
class Dataset:
    """Frames are numbered from 0 in the input's own order. One that cannot be read keeps its number."""

    names: list[str]  # (classes,)
    text: np.ndarray  # (classes, width) float32, unit
    labels: np.ndarray  # (frames,)
    embeddings: Rows  # (frames, views, width)
    views: int
    sources: list[str]  # (frames,) what to call each frame
    files: list[Path] | None = None  # (frames,) its image, where there are images
    framing: Framing = WHOLE
    logit_scale: float = 100.0  # that of OpenAI's CLIP, for an .npz
    backbone: str | None = None
    unreadable: dict[int, str] = field(default_factory=dict)  # frame: why
    stored: dict[str, np.ndarray] = field(default_factory=dict)  # ready-made streams: see `orders.make_stream`
    text_tower: "TextTower | None" = None  # where TPT is to run

    def left_out(self) -> list[tuple[str, str]]:
        """What each unreadable frame is called, and why it is."""
        return [(self.sources[frame], why) for frame, why in self.unreadable.items()]


def read_npz(path: Path, text_key: str | None, views: int | None, images: Path | None) -> Dataset:
    """Read `embeddings`, `labels`, `classes` and `text` or another text key. Nothing in the file is ever unpickled."""
    try:
        with zipfile.ZipFile(path), np.load(path, allow_pickle=False) as archive:
            return _read_archive(archive, path, text_key or "text", views, images)
    except UsageError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise BpreError(f"Cannot read {path} as an .npz of a data set: {error}.") from error


def _read_archive(
    archive: np.lib.npyio.NpzFile, path: Path, key: str, views: int | None, images: Path | None
) -> Dataset:
    texts = [name for name in archive if name.startswith("text")]
    key = key if key in texts else f"text_{key}"
    if texts and key not in texts:
        raise UsageError(f"{path} has no such text prototypes. Choose with --text from: {', '.join(texts)}.")
    embeddings = _array(archive, "embeddings", "fiu", (2, 3), "(frames, width) or (frames, views, width) numbers")
    labels = _array(archive, "labels", "iu", (1,), "a whole number for each frame").astype(np.int64)
    names = _strings(archive, "classes")
    text = _array(archive, key if texts else "text", "fiu", (2,), "(classes, width) numbers")
    sources = _strings(archive, "files") if "files" in archive else [f"frame {row}" for row in range(len(labels))]
    embeddings = embeddings[:, None] if embeddings.ndim == 2 else embeddings

    if not len(embeddings) == len(labels) == len(sources):
        raise ValueError("`embeddings`, `labels` and `files` must each have one row for each frame")
    if text.shape != (len(names), embeddings.shape[2]):
        raise ValueError(f"`{key}` is {text.shape}, but there are {len(names)} classes of width {embeddings.shape[2]}")
    if len(names) < 2:
        raise ValueError("it needs at least two classes")
    if not _within(labels, len(names)):
        raise ValueError(f"`labels` must be positions in `classes`, from 0 to {len(names) - 1}")
    if not _usable(text).all():
        raise ValueError(f"`{key}` has a row that is zero or not finite")
    if (views or 1) > embeddings.shape[1]:
        raise UsageError(f"{path} holds {embeddings.shape[1]} view(s) of each frame. For more, evaluate its images.")
    embeddings = embeddings[:, :views]
    broken = np.flatnonzero(~_usable(embeddings).all(axis=1))
    backbone = next((backbone for backbone in BACKBONES if backbone in re.split("[._]", path.name.lower())), None)
    return Dataset(
        names,
        unit(text),
        labels,
        embeddings,
        embeddings.shape[1],
        sources,
        files=[images / source for source in sources] if images else None,
        logit_scale=BACKBONES[backbone or "vit-b16"].logit_scale,
        backbone=backbone,
        unreadable=dict.fromkeys(broken.tolist(), "its embedding is zero or not finite"),
        stored=_streams(archive, labels, len(names)),
    )


def _streams(archive: np.lib.npyio.NpzFile, labels: np.ndarray, classes: int) -> dict[str, np.ndarray]:
    stored = {}
    for key in (key for key in archive if key.startswith("frames_")):
        frames = stored[key] = _array(archive, key, "iu", (1,), "a list of frame numbers")
        if not _within(frames, len(labels)):
            raise ValueError(f"`{key}` must list frames from 0 to {len(labels) - 1}")
        if (key := key.replace("frames_", "classes_", 1)) in archive:
            kept = stored[key] = np.unique(_array(archive, key, "iu", (1,), "a list of class numbers"))
            if len(kept) < 2 or not _within(kept, classes) or not np.isin(labels[frames], kept).all():
                raise ValueError(f"`{key}` must list at least two classes, and every class of its stream")
    return stored


def _array(archive: np.lib.npyio.NpzFile, key: str, kinds: str, ranks: tuple[int, ...], wanted: str) -> np.ndarray:
    if key not in archive:
        raise ValueError(f"it has no `{key}`, and needs `embeddings`, `labels`, `classes` and `text`")
    try:
        array = np.asarray(archive[key])
    except ValueError as error:
        raise ValueError(f"`{key}` must be saved as {wanted}; pickled objects are never loaded ({error})") from error
    if array.dtype.kind not in kinds or array.ndim not in ranks or not array.size:
        raise ValueError(f"`{key}` must be {wanted}, not {array.dtype} of shape {array.shape}")
    return array


def _strings(archive: np.lib.npyio.NpzFile, key: str) -> list[str]:
    array = _array(archive, key, "US", (1,), "strings, as from np.array(names, dtype=str)")
    return (np.char.decode(array) if array.dtype.kind == "S" else array).tolist()


def _within(numbers: np.ndarray, count: int) -> bool:
    return bool(numbers.min() >= 0 and numbers.max() < count)


def _usable(vectors: np.ndarray) -> np.ndarray:
    """Whether each vector can be rescaled to unit length in float32."""
    squares = np.einsum("...d,...d->...", vectors, vectors, dtype=np.float32, casting="unsafe")
    return np.isfinite(squares) & (squares > 0)
