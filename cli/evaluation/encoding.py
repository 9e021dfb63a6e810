"""Labelled images to a data set of embeddings. No image is encoded twice by the same encoder."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import PIL

from bpre.cli import console
from bpre.cli.evaluation.cache import EmbeddingCache, open_cache
from bpre.cli.evaluation.datasets import Dataset
from bpre.cli.evaluation.layouts import Listing
from bpre.runtime.classes import Classes, ClassLists, class_key, find_class, read_classes
from bpre.runtime.classifier import Classifier
from bpre.runtime.errors import BpreError, FrameError, UsageError
from bpre.runtime.pipeline.read_ahead import read_images
from bpre.runtime.storage import hash_file

log = logging.getLogger(__name__)

PREPARATION = 3  # raise it when a change to decoding, framing or the test for blank views makes the cache stale
BLANK = "it is blank, so a run would answer unknown (--no-detect-blank scores it)"


def choose_classes(
    listing: Listing,
    spec: Sequence[str] | None,
    templates: Sequence[str] | None,
    descriptions: Path | None,
    twins: bool,
) -> tuple[Classes, np.ndarray]:
    """The classes to choose from, and each frame's label among them.

    A user's own `spec` must have every class of the data. `twins` lets two classes have one name, as in ImageNet.
    """
    if len(listing.names) < 2 and not spec:
        raise UsageError(
            f"The data has one class, {listing.names[0]!r}. Give two or more, or name others with --classes."
        )
    names = list(dict.fromkeys(listing.names)) if twins else listing.names
    classes = read_classes(ClassLists(spec) if spec else names, templates, descriptions)
    keys = {class_key(name): place for place, name in enumerate(classes.names)}
    places = [
        keys[key] if (key := class_key(name)) in keys else find_class(name, classes.names) for name in listing.names
    ]
    if not twins or spec:
        return classes, np.array(places)[listing.labels]
    numbered = [name if listing.names.count(name) == 1 else f"{name} ({n})" for n, name in enumerate(listing.names)]
    wordings = tuple(classes.wordings[place] for place in places)
    return Classes(tuple(numbered), wordings, templates=classes.templates), np.array(listing.labels)


def encode(files: list[Path], labels: np.ndarray, classifier: Classifier, without_blanks: bool) -> Dataset:
    bundle, views = classifier.model.bundle, classifier.model.views
    cache = open_cache(classifier.model, PREPARATION, PIL.__version__, classifier.framing)
    unreadable = _fill(cache, files, classifier)
    if without_blanks:
        unreadable |= {frame: BLANK for frame, key in enumerate(cache.keys) if cache.is_blank(key)}
    if len(unreadable) == len(files):
        raise BpreError(f"None of the {len(files):,} images can be read. {files[0]}: {unreadable[0]}.")
    return Dataset(
        list(classifier.names),
        np.array(classifier.checkpoint().tensor("text")),
        labels,
        cache,
        views,
        sources=list(map(str, files)),
        files=files,
        framing=classifier.framing,
        backbone=bundle.backbone,
        logit_scale=bundle.logit_scale,
        unreadable=dict(sorted(unreadable.items())),
    )


def _fill(cache: EmbeddingCache, files: list[Path], classifier: Classifier) -> dict[int, str]:
    """Encode the images that the cache lacks, and say why each of those that cannot be read was left out."""
    unreadable = {}
    with console.progress() as progress:
        for frame, file in enumerate(progress.track(files, description="Reading")):
            try:
                cache.keys.append(hash_file(file).encode())
            except OSError as error:
                cache.keys.append(b"")
                unreadable[frame] = error.strerror or str(error)
    missing = [frame for frame, key in enumerate(cache.keys) if key and key not in cache]
    if missing:
        cached = len(files) - len(unreadable) - len(missing)
        log.info("Encoding %s images; %s are in the cache.", f"{len(missing):,}", f"{cached:,}")
    with console.progress() as progress:
        task = progress.add_task("Encoding", total=len(missing))
        images = read_images(
            [files[frame] for frame in missing], lambda image, ahead: classifier.prepare(image, encode=ahead)
        )
        for (_, prepared), frame in zip(images, missing, strict=True):
            if isinstance(prepared, FrameError):
                unreadable[frame] = str(prepared)
            else:
                cache.add(cache.keys[frame], classifier.embed(prepared), prepared.blank is not None)
            progress.advance(task)
    return unreadable
