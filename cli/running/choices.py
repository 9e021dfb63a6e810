"""What the options mean that `bpre run` and `bpre eval` both take."""

from pathlib import Path

from bpre.cli import options
from bpre.runtime.classes import split_names
from bpre.runtime.errors import UsageError
from bpre.runtime.imaging.framing import Framing
from bpre.runtime.learning.method import Method
from bpre.runtime.pipeline.example_folder import labelled_files
from bpre.runtime.routine import example_folders


def background_names(background: list[str] | None) -> list[str]:
    return [name for names in background or () for name in split_names(names)]


def choose_framings(regions: list[str], fit: str | None, names: list[str]) -> dict[str, Framing]:
    given = {"": Framing(fit=fit)}
    for region in regions:
        name, _, numbers = region.rpartition("=")
        if name and name not in names:
            raise UsageError(f"--region is for {name!r}, and no source has that name. Name one as in {name}=ADDRESS.")
        if name in given and given[name].region:
            raise UsageError("A source has one region. To give cameras their own, write --region NAME=X,Y,W,H.")
        given[name] = Framing(options.parse_region(numbers), fit)
    return {name: given.get(name, given[""]) for name in names}


def check_examples(examples: Path, cameras: list[str], classes: tuple[str, ...], method: str) -> None:
    Method(method).check_teachable()
    for folder in example_folders(examples, cameras, classes).values():
        labelled_files(folder, classes)
