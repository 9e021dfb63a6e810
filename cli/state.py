"""`bpre state`: look into a checkpoint, or reset it. Neither needs the model."""

from pathlib import Path
from typing import Annotated, Any

import typer

from bpre.cli.options import Json

app = typer.Typer(help="Look into a checkpoint, or reset it.", no_args_is_help=True, rich_markup_mode=None)

File = Annotated[Path, typer.Argument(metavar="FILE", help="A checkpoint that --state or Classifier.save wrote.")]


@app.command()
def show(file: File, as_json: Json = False) -> None:
    """Tell what each class has learned. Safe while a run is writing the file."""
    from rich.table import Table

    from bpre.cli.console import output, print_json, printable
    from bpre.runtime.learning.checkpoint import Checkpoint
    from bpre.runtime.learning.method import Method

    checkpoint = Checkpoint.read(file)
    method = Method(checkpoint.method)
    columns = {slot.show: checkpoint.tensor(name).tolist() for name, slot in method.slots.items() if slot.show}
    classes = {name: {title: columns[title][row] for title in columns} for row, name in enumerate(checkpoint.classes)}
    frames = checkpoint.tensor("frames")[()]
    if as_json:
        about = {"backbone": checkpoint.backbone, "weights": checkpoint.weights, "method": method.name}
        print_json({**about, "settings": method.resolve(checkpoint.settings), "frames": frames, "classes": classes})
        return
    chosen = ", ".join(f"{name}={value:g}" for name, value in checkpoint.settings.items())
    output.print(printable(f"{method.name} on {checkpoint.backbone}, after {frames:,} frames. Settings: {chosen}"))
    table = Table("class", *columns, box=None, pad_edge=False)
    for name, learned in classes.items():
        table.add_row(printable(name), *map(_cell, learned.values()))
    output.print(table)


@app.command()
def reset(
    file: File,
    labels: Annotated[
        list[str] | None, typer.Option("--class", metavar="NAME", help="Only this class; may be repeated.")
    ] = None,
) -> None:
    """Forget what one class has learned, or everything, taught examples included."""
    import dataclasses

    from bpre.cli.console import errors
    from bpre.runtime.classes import find_class
    from bpre.runtime.learning.adapter import Adapter
    from bpre.runtime.learning.checkpoint import Checkpoint, locked, snapshot

    file = file.resolve()
    Checkpoint.read(file)  # so that a wrong path leaves no lock behind
    with locked(file):
        old = Checkpoint.read(file)
        names = list(old.classes)
        forget = [names[find_class(label, names)] for label in labels or ()]
        adapter = Adapter(old.tensor("text"), method=old.method, settings=old.settings)
        examples = old.restore(adapter, old.classes, forget) if forget else {}
        dataclasses.replace(old, examples=examples, state=snapshot(adapter)).write(file)
    errors.print(f"Reset {len(forget) or len(names)} of {len(names)} classes.")


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(_cell(item) if item else "-" for item in value)
    return f"{value:.2f}" if isinstance(value, float) else str(value)
