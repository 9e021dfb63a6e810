"""Print one column of the table of many views in docs/paper.md. The views are encoded in PyTorch, for a GPU's sake.

python benchmarks/many_views.py DATA --preset eurosat --backbone rn50 --descriptions CuPL.json --output FOLDER

FOLDER/<set>.<backbone>.npz keeps the embeddings, and every row but TPT's is `bpre eval` on that file.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from paper import cell
from torch.utils.data import DataLoader
from torch_path import VIEWS, Rig, TptStep, command_line, prepare

from bpre.models.backbones.layers import unit
from bpre.runtime.classes import read_classes
from bpre.runtime.cores import usable_cores
from bpre.runtime.learning.method import TPT

ROWS = (  # the options of `bpre eval`; only a method that remembers needs several shuffles
    "zero-shot --views 1 --text plain",
    "tps --text plain",
    "zero-shot --views 1",
    "tps",
    "tps --set lr=0.001",
    "dmn-zs --views 32 --seeds 3",
    "dmn-zs --views 32 --seeds 3 --set alpha=1",
    "tda --seeds 3",
    "dpe --seeds 3",
    "bpre --seeds 3 --views 1",
    "bpre --seeds 3",
    "bpre --seeds 3 --set answer_from_mean=1",
    "bpre-steady --seeds 3 --views 1",
)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--descriptions", type=Path, required=True, help="CuPL's, for this set")
    parser.add_argument("--output", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--images", type=int, help="use only this many")
    arguments = parser.parse_args()
    rig, spare_cores = Rig(arguments), max(1, usable_cores() - 1)
    places = sorted(rig.spread_files(arguments.images or len(rig.listing.files)))
    files, labels = [rig.listing.files[place] for place in places], np.array(rig.listing.labels)[places]
    described = read_classes(rig.listing.names, rig.preset.prompt_templates(), arguments.descriptions)
    prompts = {"text": described.prompts, "text_plain": [[prompt] for prompt in rig.plain_prompts]}
    texts = {key: rig.prototypes(groups).cpu().numpy() for key, groups in prompts.items()}

    uploads = DataLoader(files, batch_size=None, collate_fn=partial(prepare, views=VIEWS), num_workers=spare_cores)
    embeddings = torch.stack([rig.embed(upload).half() for upload in uploads])  # frames, views, width
    file = arguments.output / f"{arguments.preset}.{arguments.backbone}.npz"
    np.savez(file, embeddings=embeddings.cpu().numpy(), labels=labels, classes=np.array(rig.listing.names), **texts)
    print(f"{len(files):,} images, each with {VIEWS} views: a standard error of up to {50 / len(files) ** 0.5:.1f}")

    with ThreadPoolExecutor(spare_cores) as pool:
        cells = pool.map(lambda row: cell(file, f"--preset {arguments.preset} --method {row}", False), ROWS)
        step = TptStep(rig.text_encoder, rig.plain_prompts, rig.logit_scale)
        answers = torch.stack([step(unit(views)).argmax() for views in embeddings]).cpu().numpy()
        print(f"| `{TPT}` | {100 * np.mean(answers == labels):.2f} |", flush=True)
        for row, found in zip(ROWS, cells, strict=True):
            print(f"| `{row}` | {found} |", flush=True)


if __name__ == "__main__":
    main()
