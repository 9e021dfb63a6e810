"""The tables of real fixed cameras: a folder for each source, whose frames.csv is in time order for each camera."""

import csv
from pathlib import Path


def source_folders(cameras: Path) -> list[Path]:
    return sorted(table.parent for table in cameras.glob("*/frames.csv"))


def read_frames(folder: Path) -> tuple[list[dict[str, str]], list[str]]:
    """The rows, each with its `file`, `label` and `camera`, and the classes."""
    rows = list(csv.DictReader((folder / "frames.csv").read_text().splitlines()))
    return rows, sorted({row["label"] for row in rows})
