"""The same job as a classifier's, done in PyTorch: open_clip in fp32, and the method's source."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import open_clip
import torch
from PIL import Image

from bpre.export.methods import all_methods
from bpre.export.weights import identify, load_clip
from bpre.models.methods.graphs import NEXT, SETTING, MethodGraph
from bpre.models.reference import ReferenceBpre
from bpre.runtime.classifier import Classifier
from bpre.runtime.cores import usable_cores
from bpre.runtime.errors import UsageError
from bpre.runtime.imaging.pictures import read_image
from bpre.runtime.learning.adapter import Adapter
from bpre.runtime.model.bundle import ImageNeeds

FULL_SIZE = 1 << 16  # asks `read_image` for an image that is not shrunk
RESIZE_MODES = {"crop": "shortest", "stretch": "squash"}


def open_clip_transform(needs: ImageNeeds) -> Callable[[Image.Image], torch.Tensor]:
    """open_clip's own way from an image to the tensor that a bundle's encoder stands for, under its default fit."""
    mode = RESIZE_MODES[needs.fit]
    return open_clip.image_transform(needs.size, is_train=False, mean=needs.mean, std=needs.std, resize_mode=mode)


class TorchEncoder:
    def __init__(self, classifier: Classifier, weights: Path | None, gelu: bool) -> None:
        bundle = classifier.model.bundle
        torch.set_num_threads(usable_cores())
        clip = load_clip(bundle.backbone, weights, gelu=gelu)
        if identify(clip) != bundle.weights:
            raise UsageError(
                f"{bundle.folder} was exported from other weights. Give the same --weights and --gelu as then, "
                "or compare with its stored outputs: --no-torch."
            )
        self.device = "cuda" if classifier.model.backend.target == "gpu" and torch.cuda.is_available() else "cpu"
        self._visual = clip.visual.to(self.device)
        self._transform = open_clip_transform(bundle.image)

    def decode(self, path: Path) -> torch.Tensor:
        return self._transform(read_image(path, FULL_SIZE))[None]

    @torch.inference_mode()
    def encode(self, pixels: torch.Tensor) -> np.ndarray:
        return torch.nn.functional.normalize(self._visual(pixels.to(self.device))).cpu().numpy()  # 1, width


class TorchStep:
    """Goes on from an adapter's state, on the CPU: by autograd for `bpre`, else by the module that was exported."""

    def __init__(self, adapter: Adapter) -> None:
        self._state = {name: torch.tensor(np.array(adapter.read(name))) for name in adapter.method.slots}
        self._settings = {SETTING + name: torch.tensor(float(value)) for name, value in adapter.settings.items()}
        self._module = MethodGraph(all_methods()[adapter.method.name], "step")
        self._reference = None
        if adapter.method.name == "bpre":
            self._reference = ReferenceBpre(self._state["text"], adapter.settings)
            self._reference.load(self._state)

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        """The logits."""
        if self._reference:
            return self._reference.step(torch.tensor(embeddings))[0].numpy()
        outputs: Mapping[str, torch.Tensor]
        outputs = self._module.named({**self._state, **self._settings, "embeddings": torch.tensor(embeddings)})
        self._state = {name: outputs.get(NEXT + name, tensor) for name, tensor in self._state.items()}
        return outputs["logits"].numpy()
