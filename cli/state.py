"""`bpre state`: look into a checkpoint, take examples back, or reset it. None of that needs the model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bpre.cli.options import Json

if TYPE_CHECKING:
    from bpre.runtime.learning.learner import Learner

app = typer.Typer(help="Look into a checkpoint, or edit it.", no_args_is_help=True, rich_markup_mode=None)

File = Annotated[Path, typer.Argument(metavar="FILE", help="A checkpoint that --state or Classifier.save wrote.")]


@app.command()
def show(file: File, as_json: Json = False) -> None:
    """Tell what each class has learned. Safe while a run is writing the file."""
    from dataclasses import asdict

    from rich.table import Table

    from bpre.cli.console import output, print_json, printable
    from bpre.runtime.learning.checkpoint_file import read_checkpoint
    from bpre.runtime.learning.method import METHODS, Method

    checkpoint = read_checkpoint(file)
    method = Method(checkpoint.method) if checkpoint.method in METHODS else None
    if method and method.state_version != checkpoint.state_version:
        method = None  # a newer bpre wrote it, so only what it says of itself is shown
    slots = {name: slot for name, slot in method.slots.items() if slot.show} if method else {}
    columns = {slot.show: checkpoint.tensor(name).tolist() for name, slot in slots.items()}
    classes = {name: {title: columns[title][row] for title in columns} for row, name in enumerate(checkpoint.classes)}
    if checkpoint.examples:  # the records are the truth: the state may not hold the newest yet
        for name, learned in classes.items():
            learned["examples"] = sum(example.images for example in checkpoint.examples if example.label == name)
    frames = checkpoint.tensor("frames")[()]
    if as_json:
        about = {"backbone": checkpoint.backbone, "weights": checkpoint.weights, "method": checkpoint.method}
        settings = method.resolve(checkpoint.settings) if method else checkpoint.settings
        seen = {"camera": checkpoint.camera, "framing": asdict(checkpoint.framing)}
        print_json({**about, "settings": settings, **seen, "frames": frames, "classes": classes})
        return
    chosen = ", ".join(f"{name}={value:g}" for name, value in checkpoint.settings.items())
    heading = f"{checkpoint.method} on {checkpoint.backbone}, after {frames:,} frames. Settings: {chosen}"
    output.print(printable(heading))
    table = Table("class", *next(iter(classes.values())), box=None, pad_edge=False)
    for name, learned in classes.items():
        table.add_row(printable(name), *map(_cell, learned.values()))
    output.print(table)


@app.command()
def examples(file: File, as_json: Json = False) -> None:
    """List the examples, with their ids. Safe while a run is writing the file."""
    from rich.table import Table

    from bpre.cli.console import output, print_json, printable
    from bpre.runtime.learning.checkpoint_file import read_checkpoint

    taught = read_checkpoint(file).examples
    if as_json:
        rows = [{"id": each.id, "label": each.label, "origin": each.origin, "images": each.images} for each in taught]
        print_json({"examples": rows})
        return
    table = Table("id", "class", "from", box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    for each in taught:
        origin = f"{each.images} images that an older bpre kept as one" if each.merged else each.origin or ""
        table.add_row(*map(printable, (each.id, each.label, origin)))
    output.print(table)


@app.command()
def forget(
    file: File, ids: Annotated[list[str], typer.Argument(metavar="ID...", help="As `bpre state examples` lists them.")]
) -> None:
    """Take examples back. The old file is kept as a backup."""
    from bpre.cli.console import errors, printable

    with _editing(file) as learner:
        files = [example.origin for example in learner.examples if example.id in ids and example.folder]
        learner.forget(ids)
    errors.print(f"Forgot {len(set(ids))}, and {len(learner.examples)} are left.")
    for origin in files:
        errors.print(printable(f"Delete {origin} too, or --examples will teach it again."), soft_wrap=True)


@app.command()
def reset(
    file: File,
    labels: Annotated[
        list[str] | None, typer.Option("--class", metavar="NAME", help="Only this class; may be repeated.")
    ] = None,
) -> None:
    """Forget what one class has learned, or everything, examples included. The old file is kept as a backup."""
    from bpre.cli.console import errors

    with _editing(file) as learner:
        learner.reset(labels or ())
    errors.print(f"Reset {len(labels or learner.names)} of {len(learner.names)} classes.")


@contextmanager
def _editing(file: Path) -> Iterator["Learner"]:
    from dataclasses import replace

    from bpre.runtime.learning.checkpoint_file import camera_of, locked, read_checkpoint, write_checkpoint
    from bpre.runtime.learning.learner import Learner

    camera_of(file := file.resolve())  # so that a wrong path leaves no lock behind
    with locked(file):
        old = read_checkpoint(file)
        learner = Learner.from_checkpoint(old, file)
        yield learner
        new = replace(learner.checkpoint(), framing=old.framing, camera=old.camera, watched_until=old.watched_until)
        write_checkpoint(file, new, old, keep_old=True)


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(_cell(item) if item else "-" for item in value)
    return f"{value:.2f}" if isinstance(value, float) else str(value)
