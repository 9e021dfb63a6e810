"""`bpre methods`."""

from typing import Annotated

import typer

from bpre.runtime.learning.method import DEFAULT_METHOD, METHODS, Method


def methods(name: Annotated[str, typer.Argument(help=f"One of {', '.join(METHODS)}.")] = DEFAULT_METHOD) -> None:
    """List a method's settings, which --set changes."""
    from rich.table import Table

    from bpre.cli.console import output

    table = Table("setting", "default", "range", "meaning", title=name, title_justify="left", box=None)
    for key, setting in Method(name).settings.items():
        table.add_row(key, f"{setting['default']:g}", f"{setting['low']:g} to {setting['high']:g}", setting["help"])
    output.print(table)
