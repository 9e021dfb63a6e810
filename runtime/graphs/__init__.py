"""The small graphs that ship in the wheel. `python -m bpre.export.methods` writes them from `models/`."""

from pathlib import Path

GRAPHS = Path(__file__).parent
