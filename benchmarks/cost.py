"""Print the table of costs in docs/paper.md: each method's milliseconds for an image, in eager PyTorch.

python benchmarks/cost.py DATA --preset caltech101 --backbone rn50

The time runs from the decoded image to the label on the host. ImageNet's class names give the size of the BPRE
paper's Table 3; what the images show makes no difference to the work.
"""

import statistics
import time

import open_clip
from torch_path import VIEWS, Rig, SourceStep, TptStep, command_line, prepare

from bpre.models.tpt import TEMPLATE
from bpre.runtime.learning.method import TPT

ROWS = {"zero-shot": 1, "bpre-steady": 1, "dmn-zs": 32} | dict.fromkeys(("tps", "tda", "dpe", "bpre", TPT), VIEWS)
WARM_UP = 5  # images


def measure(rig: Rig, prompts: list[str], uploads: list[dict[int, bytes]]) -> dict[str, str]:
    """The methods take turns on each image, so that all of them meet the same machine."""
    text = rig.prototypes([[prompt] for prompt in prompts])
    steps = {name: SourceStep(name, text, rig.logit_scale) for name in ROWS if name != TPT}
    steps[TPT] = TptStep(rig.text_encoder, prompts, rig.logit_scale)
    times = {name: [] for name in ROWS}
    for upload in uploads:
        for name, views in ROWS.items():
            started = time.perf_counter()
            embeddings = rig.embed(upload[views])
            embeddings[0, 0].item()  # waits for the device
            encoded = time.perf_counter()
            steps[name](embeddings).argmax().item()
            ended = time.perf_counter()
            times[name].append((ended - started, ended - encoded))
    medians = {name: map(statistics.median, zip(*pairs[WARM_UP:], strict=True)) for name, pairs in times.items()}
    return {name: " | ".join(f"{1000 * seconds:.1f}" for seconds in pair) for name, pair in medians.items()}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--images", type=int, default=100)
    arguments = parser.parse_args()
    rig = Rig(arguments)
    files = [rig.listing.files[place] for place in rig.spread_files(WARM_UP + arguments.images)]
    uploads = [{views: prepare(file, views) for views in set(ROWS.values())} for file in files]
    lists = rig.plain_prompts, list(map(TEMPLATE.format, open_clip.IMAGENET_CLASSNAMES))
    columns = [measure(rig, prompts, uploads) for prompts in lists]
    print("| | Views |", *(f"{len(prompts):,} classes | Its step alone |" for prompts in lists))
    print("|---|" + "--:|" * 5)
    for name, views in ROWS.items():
        print(f"| `{name}` | {views} |", *(f"{column[name]} |" for column in columns))


if __name__ == "__main__":
    main()
