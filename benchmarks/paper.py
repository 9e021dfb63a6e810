"""Print the tables of docs/paper.md, by running `bpre eval` on embeddings of the paper's test splits.

python benchmarks/paper.py FOLDER    # holds <set>.<backbone>.npz, with text_plain, text_template and text_cupl
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bpre.runtime.cores import usable_cores

COLUMNS = {  # preset, backbone, text prototypes
    "Caltech101": ("caltech101", "vit-b16", "cupl"),
    "EuroSAT": ("eurosat", "vit-b16", "cupl"),
    "UCF101": ("ucf101", "vit-b16", "cupl"),
    "UCF101, no CuPL": ("ucf101", "vit-b16", "template"),
    "Caltech101, RN50": ("caltech101", "rn50", "cupl"),
    "EuroSAT, RN50": ("eurosat", "rn50", "cupl"),
}
ROWS = {  # method, further options, and whether the paper has a figure for it
    '`zero-shot`, "a photo of a {}."': ("zero-shot", "--text plain", True),
    "`zero-shot`": ("zero-shot", "", False),
    "`tda`": ("tda", "", True),
    "`dpe`": ("dpe", "", True),
    "`dmn-zs`": ("dmn-zs", "", False),
    "`bpre`": ("bpre", "", True),
    "`bpre --settings released`": ("bpre", "--settings released", False),
    "`bpre --settings paper`": ("bpre", "--settings paper", False),
    "`bpre-steady`": ("bpre-steady", "", False),
}
STORED = ("`bpre`", "`bpre --settings released`", "`bpre-steady`")


def measure(folder: Path, row: str, column: str, order: str) -> str:
    (preset, backbone, text), (method, options, published) = COLUMNS[column], ROWS[row]
    chosen = f"--preset {preset} --text {text} --method {method} {order} {options}"
    return cell(folder / f"{preset}.{backbone}.npz", chosen, published)


def cell(file: Path, options: str, published: bool) -> str:
    """The accuracy that `bpre eval` finds, its spread over the seeds, and the paper's figure if that is wanted."""
    command = [sys.executable, "-m", "bpre.cli", "eval", str(file), "--json", "--device", "cpu", *options.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    found = json.loads(result.stdout)
    spread = f" ±{found['accuracy_spread']:.2f}" if found["accuracy_spread"] else ""
    return f"{found['accuracy']:.2f}{spread}" + (f" ({found['published']:.2f})" if published else "")


def print_table(pool: ThreadPoolExecutor, folder: Path, rows: list[str], order: str) -> None:
    cells = {row: [pool.submit(measure, folder, row, column, order) for column in COLUMNS] for row in rows}
    print(f"\n{order}\n\n| | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
    for row, pending in cells.items():
        print(f"| {row} | {' | '.join(cell.result() for cell in pending)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    methods = list(dict.fromkeys(method for method, _, _ in ROWS.values()))
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods, help="print only their rows")
    arguments = parser.parse_args()
    rows = [row for row, (method, _, _) in ROWS.items() if method in arguments.methods]
    with ThreadPoolExecutor(usable_cores()) as pool:
        print_table(pool, arguments.folder, rows, "--order random --seeds 3")
        if stored := [row for row in rows if row in STORED]:
            print_table(pool, arguments.folder, stored, "--order stored")


if __name__ == "__main__":
    main()
