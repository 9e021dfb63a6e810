"""Check the PyTorch sources on a real GPU: each method's step against the CPU's, and the fp16 encoder against fp32.

python benchmarks/torch_on_cuda.py DATA --preset caltech101 --backbone rn50

It says nothing of onnxruntime's or TensorRT's kernels, which `pytest -m gpu` checks.
"""

import copy

import torch
from torch import Tensor
from torch_path import SIZE, VIEWS, Rig, SourceStep, TptStep, command_line, prepare

from bpre.models.backbones.layers import standardise
from bpre.runtime.classes import read_classes
from bpre.runtime.learning.method import METHODS, TPT

TEACH_EVERY = 20  # frames
TPT_SHARE = 10  # it is slow on the CPU, and gets one frame in this many


def report(name: str, views: int, pairs: list[tuple[Tensor, Tensor]], state: str = "") -> None:
    found, expected = (torch.stack(logits).cpu() for logits in zip(*pairs, strict=True))
    same, errors = int((found.argmax(1) == expected.argmax(1)).sum()), (found - expected).abs().amax(1)
    print(f"| `{name}` | {views} | {same} of {len(pairs)} | {errors.median():.1e} | {errors.max():.1e} | {state} |")


def compare_steps(rig: Rig, name: str, text: Tensor, stream: Tensor, labels: list[int]) -> None:
    """From the same state each time, as one near tie in a queue would part the two for good."""
    there, here = (SourceStep(name, prototypes, rig.logit_scale) for prototypes in (text, text.cpu()))
    pairs, close = [], 0
    for number, (views, label) in enumerate(zip(stream, labels, strict=True), 1):
        if number % TEACH_EVERY == 0:
            there.teach(views, label)
            here.teach(views.cpu(), label)
        pairs.append((there(views), here(views.cpu())))
        ours = {key: tensor.to(rig.device) for key, tensor in here.state.items()}
        close += all(torch.allclose(there.state[key], ours[key], rtol=1e-3, atol=1e-3) for key in ours)
        there.state = ours
    report(name, stream.shape[1], pairs, f"{close} of {len(pairs)}")


def compare_encoders(rig: Rig, plains: list[bytes], text: Tensor) -> None:
    """The reference is open_clip's own model in fp32, on the same device."""
    visual = copy.deepcopy(rig.clip.visual).to(rig.device)
    pixels = (torch.frombuffer(bytearray(plain), dtype=torch.uint8).reshape(1, SIZE, SIZE, 3) for plain in plains)
    expected = torch.cat([visual(standardise(each).permute(0, 3, 1, 2).to(rig.device)) for each in pixels])
    found = torch.cat([rig.embed(plain) for plain in plains])
    cosines = torch.cosine_similarity(found.double(), expected.double())
    same = int(((found @ text.T).argmax(1) == (expected @ text.T).argmax(1)).sum())
    print(f"fp16 encoder: mean cosine {cosines.mean():.6f}, worst {cosines.min():.6f}; {same} of {len(plains)} labels")


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--images", type=int, default=300)
    arguments = parser.parse_args()
    rig = Rig(arguments)
    places = rig.spread_files(arguments.images)
    files, labels = ([column[place] for place in places] for column in (rig.listing.files, rig.listing.labels))
    text = rig.prototypes(read_classes(rig.listing.names, rig.preset.prompt_templates()).prompts)
    compare_encoders(rig, [prepare(file, 1) for file in files], text)

    stream = torch.stack([rig.embed(prepare(file, VIEWS)) for file in files])
    print("| | Views | Same label | Worst logit of a frame: median | Most | Same state, to 0.001 |")
    print("|---|" + "--:|" * 5)
    for name in METHODS:
        for views in (1, VIEWS):
            compare_steps(rig, name, text, stream[:, :views], labels)
    encoders = rig.text_encoder, copy.deepcopy(rig.text_encoder).cpu()
    there, here = (TptStep(encoder, rig.plain_prompts, rig.logit_scale) for encoder in encoders)
    report(TPT, VIEWS, [(there(views), here(views.cpu())) for views in stream[::TPT_SHARE]])


if __name__ == "__main__":
    main()
