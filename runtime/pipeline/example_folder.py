"""Teaching from a folder of class folders, which is the truth for its own files."""

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from bpre.runtime.classes import find_class
from bpre.runtime.errors import BpreError, FrameError
from bpre.runtime.imaging.framing import FITS
from bpre.runtime.learning.examples import Example, with_examples
from bpre.runtime.model.model import Prepared
from bpre.runtime.pipeline.read_ahead import read_images
from bpre.runtime.pipeline.region import Region, example_id
from bpre.runtime.pipeline.workers import on_device
from bpre.runtime.sources.files import class_folders, shown

log = logging.getLogger(__name__)


def labelled_files(folder: Path, names: Sequence[str]) -> dict[Path, str]:
    """Each image with its class. A folder of images that is named like no class is an error."""
    labels = {name: (names[find_class(name, names)], files) for name, files in class_folders(folder).items()}
    return {file: label for label, files in labels.values() for file in files}


def teach_folder(region: Region, folder: Path) -> None:
    """Teach what is new or has moved, and forget what the folder no longer holds. Frames flow while it is read."""
    folder = folder.resolve()
    region.learner.adapter.method.check_teachable()
    labels, known = labelled_files(folder, region.learner.names), {each.id: each for each in region.learner.examples}

    # An id depends on the fit. So only an image's ids under the other fits tell a file that is seen anew from one that
    # has been overwritten, and find the images of format 1, which kept no files' names.
    has_merged, origins = any(each.merged for each in known.values()), {each.origin for each in known.values()}
    other_fits = [replace(region.framing, fit=fit) for fit in FITS if fit != region.framing.fit]

    def prepare(file: Path, side_by_side: bool) -> tuple[Prepared, list[str]]:
        prepared, model = region.prepare(file), region.model
        is_new = example_id(prepared) not in known
        if side_by_side and is_new:
            prepared = model.encode_ahead(prepared)
        others = other_fits if has_merged or (is_new and shown(os.fspath(file)) in origins) else []
        return prepared, [example_id(model.crop(model.decode(file, [other]), other)) for other in others]

    found, unreadable = defaultdict[str, list[Example]](list), set[str]()
    for file, ready in read_images(labels, prepare):
        origin = shown(os.fspath(file))
        if isinstance(ready, FrameError):
            log.warning("Skipped the example %s: %s", origin, ready)
            unreadable.add(origin)
        else:
            example = on_device(region.example, ready[0], labels[file], origin, known)
            found[example.id].append(replace(example, folder=shown(os.fspath(folder)), aliases=tuple(ready[1])))
    if unreadable and not found:
        raise BpreError(f"None of the examples in {folder} could be read.")
    examples = []
    for first, *copies in found.values():
        if other := next((copy for copy in copies if copy.label != first.label), None):
            log.warning("%s and %s are one picture in two classes, so neither counts.", first.origin, other.origin)
        else:
            examples.append(first)
    on_device(_adopt, region, shown(os.fspath(folder)), examples, unreadable)
    log.info("Taught with %d examples of %d classes", len(examples), len({example.label for example in examples}))


def _adopt(region: Region, folder: str, found: Sequence[Example], unreadable: Collection[str]) -> None:
    names, ids = region.learner.names, {example.id for example in found}
    ids_under_any_fit = ids.union(*(example.aliases for example in found))
    # The classes may have been edited while the folder was read.
    labels = {label: names[find_class(label, names)] for label in {example.label for example in found}}
    found = [replace(example, label=labels[example.label]) for example in found]

    def stays(example: Example) -> bool:
        if example.merged:  # once the folder has all its images, they take its place as records of their own
            return not ids_under_any_fit.issuperset(example.merged)
        return example.folder != folder or example.id in ids or example.origin in unreadable

    kept = list(filter(stays, region.learner.examples))
    counted = {(identity, example.label) for example in kept for identity in example.merged}
    region.set_examples(with_examples(kept, (each for each in found if (each.id, each.label) not in counted)))
