"""TPT on a bundle's text encoder, which PyTorch loads again from the backbone's published weights."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from bpre.cli.evaluation.tuning import PromptTuning
from bpre.export.weights import identify, load_clip
from bpre.models.backbones.layers import unit
from bpre.models.backbones.text import TextEncoder
from bpre.models.methods.graphs import TOP
from bpre.models.tpt import TEMPLATE, PromptTuner
from bpre.runtime.classes import Classes
from bpre.runtime.errors import UsageError
from bpre.runtime.learning.adapter import Answer
from bpre.runtime.model.model import Model
from bpre.runtime.model.tokenizer import Tokenizer

log = logging.getLogger(__name__)


class TextTower:
    """All that TPT needs beside the embeddings. Open it before the images are encoded, as it may refuse."""

    def __init__(self, model: Model, classes: Classes) -> None:
        for name, wording in zip(classes.names, classes.wordings, strict=True):
            if not wording.prompts:
                raise UsageError(f"The class {name!r} has no prompts, and tpt tunes one for every class. Give it one.")
        self._bundle, self._prompts = model.bundle, [own[0] for own in replace(classes, templates=[TEMPLATE]).prompts]
        clip = load_clip(model.bundle.backbone)
        if identify(clip) != model.bundle.weights:
            raise UsageError(
                f"tpt runs the published weights of {model.bundle.backbone}, and {model.bundle.folder} was exported "
                "from others. Give --model one that was exported without --weights."
            )
        device = "cuda" if model.backend.target == "gpu" and torch.cuda.is_available() else "cpu"
        self._encoder = TextEncoder(getattr(clip, "text", clip)).to(device)
        log.info("tpt tunes %r, with no other templates or descriptions. Its gain is over that prompt.", TEMPLATE)

    def adapter(self, rows: Sequence[int], settings: Mapping[str, float]) -> "TuningAdapter":
        """One that chooses among the classes at `rows`."""
        needs, prompts = self._bundle.text, [self._prompts[row] for row in rows]
        padding = (needs.pad_id, needs.context_length) if needs.always_padded else None
        tokenize = Tokenizer(self._bundle).encode_one
        tuner = PromptTuner(self._encoder, tokenize, prompts, self._bundle.logit_scale, padding)
        return TuningAdapter(tuner, settings)


class TuningAdapter:
    """As much of an `Adapter` as a replay uses."""

    method = PromptTuning()

    def __init__(self, tuner: PromptTuner, settings: Mapping[str, float]) -> None:
        self._tuner = tuner
        self._settings = {name: torch.tensor(float(value), device=tuner.device) for name, value in settings.items()}

    def step(self, embeddings: np.ndarray) -> Answer:
        views = unit(torch.tensor(embeddings, device=self._tuner.device))
        self._logits = self._tuner.step(views, self._settings).cpu()
        scores, classes = self._logits.softmax(0).topk(min(TOP, len(self._logits)))
        plain_score, plain = self._tuner.zero_shot(views).softmax(0).max(0)
        return Answer(tuple(classes.tolist()), tuple(scores.tolist()), int(plain), float(plain_score), 0.0)

    def logits(self) -> np.ndarray:
        return self._logits.numpy()
