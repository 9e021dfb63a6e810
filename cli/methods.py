"""`bpre methods`."""

from typing import Annotated

import typer

from bpre.cli.evaluation.tuning import find_method
from bpre.runtime.learning.method import DEFAULT_METHOD, METHODS, TPT

NAME_HELP = f"One of {', '.join(METHODS)}, or {TPT}, which only bpre eval runs."


def methods(name: Annotated[str, typer.Argument(help=NAME_HELP)] = DEFAULT_METHOD) -> None:
    """List a method's settings, which --set changes."""
    from rich.table import Table

    from bpre.cli.console import output

    table = Table("setting", "default", "range", "meaning", title=name, title_justify="left", box=None)
    for key, setting in find_method(name).settings.items():
        table.add_row(key, f"{setting['default']:g}", f"{setting['low']:g} to {setting['high']:g}", setting["help"])
    output.print(table)
