"""Print the table of costs in docs/paper.md: each method's milliseconds for an image, in eager PyTorch.

python benchmarks/cost.py DATA --preset caltech101 --backbone rn50

A method's time is that of cutting and encoding its views, and that of its step, up to the label on the host.
"""

import statistics
import time
from collections import defaultdict

import open_clip
from torch_path import VIEWS, Rig, SourceStep, TptStep, command_line, prepare

from bpre.models.tpt import TEMPLATE
from bpre.runtime.learning.method import TPT

ROWS = {"zero-shot": 1, "bpre-steady": 1, "dmn-zs": 32} | dict.fromkeys(("tps", "tda", "dpe", "bpre", TPT), VIEWS)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--images", type=int, default=100, help="after one that warms up")
    parser.add_argument("--imagenet", action="store_true", help="with its 1,000 names, as in the BPRE paper's Table 3")
    arguments = parser.parse_args()
    rig = Rig(arguments)
    prompts = list(map(TEMPLATE.format, open_clip.IMAGENET_CLASSNAMES)) if arguments.imagenet else rig.plain_prompts
    text = rig.prototypes([[prompt] for prompt in prompts])
    steps = {name: SourceStep(name, text, rig.logit_scale) for name in ROWS if name != TPT}
    steps[TPT] = TptStep(rig.text_encoder, prompts, rig.logit_scale)

    times, embeddings = defaultdict(list), {}  # by the number of views for the encoder, and by name for the steps
    for place in rig.spread_files(1 + arguments.images):  # all take turns, so that all meet the same machine
        for views in set(ROWS.values()):
            upload, started = prepare(rig.listing.files[place], views), time.perf_counter()
            embeddings[views] = rig.embed(upload)
            embeddings[views][0, 0].item()  # waits for the device
            times[views].append(time.perf_counter() - started)
        for name, views in ROWS.items():
            started = time.perf_counter()
            steps[name](embeddings[views]).argmax().item()
            times[name].append(time.perf_counter() - started)

    median = {key: 1000 * statistics.median(seconds[1:]) for key, seconds in times.items()}
    print(f"{len(prompts):,} classes\n\n| | Views | Encoding | Step | Both |\n|---|--:|--:|--:|--:|")
    for name, views in ROWS.items():
        parts = median[views], median[name], median[views] + median[name]
        print(f"| `{name}` | {views} |", *(f"{part:,.1f} |" for part in parts))


if __name__ == "__main__":
    main()
