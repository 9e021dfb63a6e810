"""From what the user typed to sources. Nothing is opened, so a mistake is reported at once."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from bpre.runtime.errors import UsageError
from bpre.runtime.imaging.ffmpeg import pyav
from bpre.runtime.sources.base import Reading, Source
from bpre.runtime.sources.cameras.address import Address, Secret, Webcam, former_name, is_address
from bpre.runtime.sources.cameras.camera import Camera
from bpre.runtime.sources.files import is_image, is_video, natural, shown, walk
from bpre.runtime.sources.local import Files
from bpre.runtime.sources.pipes import STDIN, RawPipe
from bpre.runtime.sources.urls import hide_secrets
from bpre.runtime.sources.watch import WatchedFolder


def choose_sources(specs: Iterable[str | os.PathLike[str]], reading: Reading) -> list[Source]:
    """One source for each camera, pipe and watched folder, and one for all the files together."""
    sources: list[Source] = []
    paths: list[str] = []
    given = [os.fspath(spec) for spec in specs]
    cameras = sum(is_address(text) or bool(Webcam.parse(text)) for _, text in map(split_name, given))
    for spec in given:
        name, address = split_name(spec)
        if source := _camera(name, address, reading, len(given), cameras) or _own_source(name, address, reading):
            sources.append(source)
        elif name:
            raise UsageError(f"Only a camera, a raw pipe or a watched folder can be named, and {name} is none.")
        else:
            paths += _expand(spec)
    if paths:
        _check_files(paths)
        sources.append(Files(paths, reading))
    _check_together(sources, reading)
    return sources


def split_name(spec: str) -> tuple[str | None, str]:
    """Split NAME=REST, unless there is a file of that very name."""
    named = re.fullmatch(r"([\w-]+)=(.+)", spec)
    return (named[1], named[2]) if named and not os.path.lexists(spec) else (None, spec)


def _camera(name: str | None, text: str, reading: Reading, sources: int, cameras: int) -> Camera | None:
    if is_address(text):
        address, may_be_file = Address.parse(text), not (name or reading.live)
        return Camera(
            name or shown(address.shown),
            address,
            reading,
            image_once=may_be_file and cameras == 1 and not (reading.watch or reading.raw),
            video_once=may_be_file,
            former_name=None if name else Secret(shown(former_name(text).reveal())),
        )
    if not (webcam := Webcam.parse(text)):
        return None
    if sources == 1 and not os.path.lexists(webcam.device):  # one of several may be plugged in later
        raise UsageError(f"There is no webcam {webcam}. `ls /dev/video*` lists those that there are.")
    return Camera(name or webcam.device, webcam, reading)


def _own_source(name: str | None, address: str, reading: Reading) -> Source | None:
    is_folder = os.path.isdir(address)  # noqa: PTH112 (unlike Path, it is False for a name that is too long)
    if reading.watch and is_folder:
        folder = str(Path(address).resolve())
        return WatchedFolder(name or shown(folder), folder, reading, uses_exif_time=True)
    may_come = not re.search(r"[*?[]", address) and hide_secrets(address) == address  # its writer has yet to make it
    is_pipe = (os.path.lexists(address) or may_come) and not (is_folder or is_image(address) or is_video(address))
    if reading.raw and (address == STDIN or is_pipe):
        return RawPipe(name or ("stdin" if address == STDIN else shown(address)), address, reading.raw, reading)
    return None


def _expand(spec: str) -> list[str]:
    if spec == STDIN or os.path.lexists(spec):
        return [spec]
    matches = glob.glob(os.path.expanduser(spec), recursive=True)  # noqa: PTH111, PTH207 (Path takes no such pattern)
    # ** lists the files itself, so the folders that it also lists would give them twice.
    kept = [path for path in matches if is_image(path) or is_video(path) or ("**" not in spec and Path(path).is_dir())]
    if kept:
        return sorted(kept, key=natural)
    if re.match(r"[\w.-]+(:\d+)?/.*[?=]", spec):  # a camera's address without its scheme
        spec = hide_secrets(f"rtsp://{spec}").removeprefix("rtsp://")
    if re.search(r"[*?[]", spec):
        raise UsageError(f"No image or video matches {shown(hide_secrets(spec))}")
    raise UsageError(f"There is no file or folder {shown(hide_secrets(spec))} (a camera's address needs its scheme).")


def _check_files(paths: list[str]) -> None:
    folders = [path for path in paths if path != STDIN and Path(path).is_dir()]
    if any(map(is_video, set(paths).difference(folders))):
        pyav()
    if len(folders) == len(paths) and not any(
        is_image(file) or is_video(file) for folder in folders for file in walk(folder, ordered=False)
    ):
        raise UsageError(
            f"There are no images or videos in {shown(', '.join(folders))}. To wait for some, add --watch."
        )


def _check_together(sources: list[Source], reading: Reading) -> None:
    if not sources:
        raise UsageError("Give at least one source: a file, a folder, a camera's address, or - for stdin.")
    name, count = Counter(source.name for source in sources).most_common(1)[0]
    if count > 1:
        raise UsageError(f"{count} sources would be called {name}. Give each a name of its own, as in gate=ADDRESS.")
    if sum(isinstance(source, RawPipe) and source.path == STDIN for source in sources) > 1:
        raise UsageError("Only one source can read stdin. Use named pipes for the others.")
    kinds = {type(source) for source in sources}
    if reading.watch and WatchedFolder not in kinds:
        raise UsageError("--watch needs a folder to watch.")
    if reading.raw and RawPipe not in kinds:
        raise UsageError("--raw needs - (stdin) or a named pipe as a source.")
    if reading.live and not kinds & {RawPipe, Camera}:
        raise UsageError("--live is for raw pipes and addresses. Files are always read in full.")
