"""Labelled images on disk: class folders, CoOp split files, and the usual layouts of the paper's data sets."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from bpre.cli.evaluation.presets import Preset
from bpre.runtime.errors import BpreError, UsageError, require
from bpre.runtime.sources.files import class_folders

SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


@dataclass(frozen=True)
class Listing:
    names: list[str]  # two classes may share one, as in ImageNet
    files: list[Path]
    labels: list[int]


def list_images(path: Path, preset: Preset | None = None, images: Path | None = None) -> Listing:
    """With a preset, `path` may also be the set's own folder, or the root that holds it."""
    if preset and path.is_dir():
        usual = (path / preset.folder / preset.listing, path / preset.listing)
        path = next((place for place in usual if place.exists()), path)
        if path.is_dir() and not preset.imagenet:
            raise UsageError(
                f"The preset {preset.name} needs {preset.listing}, which is not in {path} or {usual[0].parent}."
            )
    if path.is_dir():
        if not (folders := class_folders(path)):
            raise UsageError(f"{path} has no class folders with images. Lay it out as {path}/CLASS NAME/photo.jpg.")
        if {name.lower() for name in folders} <= SPLITS:
            raise UsageError(
                f"{path} holds the parts of a data set ({', '.join(folders)}), not class folders. "
                f"Evaluate one of them, such as {path / min(folders)}."
            )
        return _read_imagenet(path, folders) if preset else _from_groups(list(folders), list(folders.values()))
    if path.suffix.lower() == ".json":
        return _read_split(path, images)
    if preset and path.name == preset.listing:
        return _read_aircraft(path, images or path.with_name("images"))
    raise UsageError(f"{path} is not a data set. Give a folder of class folders, a CoOp split file (.json) or an .npz.")


def _from_groups(names: list[str], groups: list[list[Path]]) -> Listing:
    files = [file for group in groups for file in group]
    return Listing(names, files, [label for label, group in enumerate(groups) for _ in group])


def _read_split(path: Path, images: Path | None) -> Listing:
    """The test part of {"train": [[file, label, name], ...], "val": ..., "test": ...}. Every part names classes."""
    try:
        parts = json.loads(path.read_bytes())
        rows = [row for part in ("train", "val") for row in parts.get(part, [])] + parts["test"]
        names = {int(label): str(name) for _, label, name in rows}
        files = [Path(file) for file, _, _ in parts["test"]]
    except OSError as error:
        raise BpreError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise BpreError(
            f'{path} is not a CoOp split file ({error}). It must hold {{"test": [[file, label, class name], ...]}}.'
        ) from error
    if not files:
        raise BpreError(f'{path} lists no images under "test".')
    if clash := next((row for row in rows if names[int(row[1])] != str(row[2])), None):
        raise BpreError(f"{path} calls label {clash[1]} both {clash[2]!r} and {names[int(clash[1])]!r}. Keep one name.")
    position = {label: index for index, label in enumerate(sorted(names))}
    root = images or _image_root(path.parent, files)
    labels = [position[int(label)] for _, label, _ in parts["test"]]
    return Listing([names[label] for label in position], [root / file for file in files], labels)


def _image_root(folder: Path, files: list[Path]) -> Path:
    """A split file's paths start in its own folder or in one beside it, such as `images` or `2750`."""
    sample = files[:: max(1, len(files) // 20)]
    found = {root: sum(os.path.isfile(root / file) for file in sample) for root in (folder, *sorted(folder.iterdir()))}  # noqa: PTH113 (Path.is_file raises on a locked folder)
    root = max(found, key=found.__getitem__)
    if not found[root]:
        raise BpreError(f"Cannot find {files[0]} in {folder} or a folder in it. Give the images' folder with --images.")
    return root


def _read_aircraft(path: Path, images: Path) -> Listing:
    names = _lines(path.with_name("variants.txt"))
    rows = [line.partition(" ") for line in _lines(path)]
    if stray := next((name for _, _, name in rows if name not in names), None):
        raise BpreError(f"{path} has the variant {stray!r}, which variants.txt lacks. Unpack the data set again.")
    return Listing(names, [images / f"{row[0]}.jpg" for row in rows], [names.index(row[2]) for row in rows])


def _read_imagenet(path: Path, folders: dict[str, list[Path]]) -> Listing:
    """The folders are named by WordNet id, or in ImageNet-V2 by class number. -A and -R have 200 of the 1,000."""
    names = _imagenet_names(path)
    names |= {str(number): name for number, name in enumerate(names.values())}
    if stray := next((folder for folder in folders if folder not in names), None):
        raise UsageError(f"{path / stray} is not an ImageNet class. Give the folder whose folders are like n01440764.")
    return _from_groups([names[folder] for folder in folders], list(folders.values()))


def _imagenet_names(path: Path) -> dict[str, str]:
    """CLIP's name for each WordNet id: from CoOp's classnames.txt, else from open_clip's and timm's own lists."""
    for folder in (path, *path.absolute().parents[:2]):
        if (file := folder / "classnames.txt").is_file():
            return {synset: name for synset, _, name in (line.partition(" ") for line in _lines(file))}
    synsets = require("timm.data", "export").ImageNetInfo().label_names()
    return dict(zip(synsets, require("open_clip", "export").IMAGENET_CLASSNAMES, strict=True))


def _lines(path: Path) -> list[str]:
    try:
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    except (OSError, UnicodeDecodeError) as error:
        raise BpreError(f"Cannot read {path}: {error}.") from error
