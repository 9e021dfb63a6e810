"""Pixels to answers in eager PyTorch, from the modules that bpre's graphs are exported from.

TPT exists only in PyTorch, so this is the one path on which all the methods can be compared.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import open_clip
import torch
from torch import Tensor

from bpre.cli.evaluation.layouts import list_images
from bpre.cli.evaluation.presets import PAPER_FIT, PRESETS
from bpre.cli.evaluation.tuning import find_method
from bpre.export.encoders import image_encoder
from bpre.export.methods import all_methods
from bpre.export.weights import load_clip
from bpre.models.backbones import BACKBONES
from bpre.models.backbones.layers import halved, unit
from bpre.models.backbones.text import TextEncoder
from bpre.models.methods.graphs import NEXT, SETTING, MethodGraph, zeros
from bpre.models.tpt import TEMPLATE, PromptTuner
from bpre.models.views import Views
from bpre.runtime.classes import read_classes
from bpre.runtime.imaging.framing import Framing, fit_image
from bpre.runtime.imaging.pictures import read_image
from bpre.runtime.imaging.views import pack
from bpre.runtime.learning.method import TPT

SIZE = 224
VIEWS = 64


def command_line(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the set's folder, as for bpre eval --preset")
    parser.add_argument("--preset", choices=PRESETS, default="caltech101")
    parser.add_argument("--backbone", choices=("rn50", "vit-b16"), default="rn50")
    parser.add_argument("--weights", type=Path, help="a local copy of the backbone's")
    parser.add_argument("--device", default="cuda")
    return parser


def prepare(file: Path, views: int) -> bytes:
    """What bpre would upload for this image."""
    image = read_image(file, 2 * SIZE)
    plain = fit_image(image, SIZE, Framing(fit=PAPER_FIT))
    return plain.tobytes() if views == 1 else pack(image, plain, views, seed=0)


class Rig:
    """A data set and a backbone on one device. All is in fp32 without TF32, but a GPU's image encoder is fp16."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        self.device, self.preset = torch.device(arguments.device), PRESETS[arguments.preset]
        self.listing = list_images(arguments.data, self.preset)
        self.plain_prompts = [own[0] for own in read_classes(self.listing.names, [TEMPLATE]).prompts]
        self.clip = load_clip(arguments.backbone, arguments.weights)
        self.logit_scale = BACKBONES[arguments.backbone].logit_scale
        self.text_encoder = TextEncoder(self.clip).to(self.device)
        self._image_encoder, card = image_encoder(self.clip), f"{torch.get_num_threads()} CPU thread(s)"
        if self.device.type == "cuda":
            self._image_encoder = halved(self._image_encoder).to(self.device)
            card = torch.cuda.get_device_name(self.device)
        print(f"{arguments.preset}, {arguments.backbone}, {card}, PyTorch {torch.__version__}", flush=True)

    def spread_files(self, count: int) -> list[int]:
        """The places of `count` images, evenly spaced so that each class has its share, in a seeded shuffle."""
        by_class = sorted(range(len(self.listing.labels)), key=self.listing.labels.__getitem__)
        count = min(count, len(by_class))
        order = torch.randperm(count, generator=torch.Generator().manual_seed(0)).tolist()
        return [by_class[int((number + 0.5) * len(by_class) / count)] for number in order]

    @torch.no_grad()
    def embed(self, upload: bytes) -> Tensor:
        rows = torch.frombuffer(bytearray(upload), dtype=torch.uint8).reshape(-1, SIZE, 3).to(self.device)
        with self.device:  # the encoders make their constants on the default device
            return self._image_encoder(rows[None] if len(rows) == SIZE else Views()(rows))  # views, width

    @torch.no_grad()
    def prototypes(self, prompts: Sequence[Sequence[str]]) -> Tensor:
        """From each class's prompts."""
        means = []
        for group in prompts:
            tokens = open_clip.tokenize(list(group))
            ends = tokens.argmax(1)  # the end-of-text has the highest id
            tokens, ends = tokens[:, : ends.max() + 1].to(self.device), ends.to(self.device)
            with self.device:
                means.append(self.text_encoder(tokens, ends).mean(0))
        return unit(torch.stack(means))


class SourceStep:
    """A method's source with its default settings, from a fresh state, on the device that holds `text`."""

    def __init__(self, name: str, text: Tensor, logit_scale: float) -> None:
        method, settings = all_methods()[name], find_method(name).resolve()
        start, self._step = MethodGraph(method, "start"), MethodGraph(method, "step")
        sizes = {"classes": len(text), "width": text.shape[1], **settings}
        self._settings = {SETTING + key: text.new_tensor(value) for key, value in settings.items()}
        self.state = {key: zeros(slot, sizes).to(text.device) for key, slot in start.inputs.items()}
        self.state |= {"text": text, "logit_scale": text.new_tensor(logit_scale)}
        self._run(start)

    def __call__(self, views: Tensor) -> Tensor:
        return self._run(self._step, embeddings=views)["logits"]

    def _run(self, graph: MethodGraph, **inputs: Tensor) -> dict[str, Tensor]:
        outputs = graph.named(self.state | self._settings | inputs)
        self.state = {key: outputs.get(NEXT + key, tensor) for key, tensor in self.state.items()}
        return outputs


class TptStep:
    """The same for TPT, which has no state."""

    def __init__(self, encoder: TextEncoder, prompts: Sequence[str], logit_scale: float) -> None:
        def tokenize(text: str) -> list[int]:
            ids = open_clip.tokenize(text)[0]
            return ids[: ids.argmax() + 1].tolist()

        self._tuner = PromptTuner(encoder, tokenize, prompts, logit_scale)
        self._settings = {key: encoder.positions.new_tensor(value) for key, value in find_method(TPT).resolve().items()}

    def __call__(self, views: Tensor) -> Tensor:
        return self._tuner.step(views, self._settings)
