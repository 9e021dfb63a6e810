"""CLIP's weights, from OpenAI through open_clip or from a local file."""

import hashlib
import logging
from pathlib import Path

import open_clip

from bpre.export.torchscript import is_torchscript, read_torchscript
from bpre.models.backbones import BACKBONES
from bpre.runtime.errors import BpreError, UsageError


def load_clip(backbone: str, weights: Path | None = None, *, gelu: bool = False) -> open_clip.CLIP:
    """open_clip's model of `backbone`, in fp32. `gelu` is for weights trained with GELU, not OpenAI's QuickGELU."""
    if backbone not in BACKBONES:
        raise UsageError(f"There is no backbone {backbone!r}. Choose one of {', '.join(BACKBONES)}.")
    if gelu and weights is None:
        raise UsageError("OpenAI's weights were trained with QuickGELU. Leave out --gelu, or give --weights.")
    name = BACKBONES[backbone].architecture + ("" if gelu else "-quickgelu")
    clip = _download(name) if weights is None else _read(name, backbone, weights)
    return clip.eval().requires_grad_(False)


def identify(clip: open_clip.CLIP) -> str:
    """A hash of all that decides the embeddings, whatever file the weights came from."""
    digest = hashlib.sha256(type(clip.transformer.resblocks[0].mlp.gelu).__name__.encode())
    for name, tensor in sorted(clip.state_dict().items()):
        if tensor.ndim:  # the scalars are the logit scale and counters from training
            digest.update(name.encode())
            digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()


def _download(name: str) -> open_clip.CLIP:
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return open_clip.create_model(name, pretrained="openai")
    except (OSError, RuntimeError) as error:
        raise BpreError(
            f"Cannot fetch OpenAI's weights from Hugging Face ({_first_line(error)}). "
            "Check the connection, or give a local copy with --weights FILE."
        ) from error


def _read(name: str, backbone: str, path: Path) -> open_clip.CLIP:
    if not path.is_file():
        raise UsageError(f"There is no file {path}. --weights takes one .safetensors, .pt or .bin file.")
    try:
        state = read_torchscript(path) if is_torchscript(path) else open_clip.factory.load_state_dict(str(path))
    except Exception as error:  # each of the readers has errors of its own
        raise BpreError(
            f"Cannot read {path} as weights ({_first_line(error)}). "
            "Give a whole .safetensors, .pt or .bin file with a state dict of open_clip's or OpenAI's."
        ) from error
    clip = open_clip.CLIP(**open_clip.get_model_config(name))
    if not isinstance(state, dict) or "text_projection" not in state:
        raise BpreError(
            f"{path} does not name its tensors as open_clip and OpenAI do. If it is for Hugging Face transformers, "
            "take the open_clip_model.safetensors or open_clip_pytorch_model.bin of the same model instead."
        )
    needed = {key: tensor for key, tensor in clip.state_dict().items() if tensor.ndim}
    for key, tensor in needed.items():
        if key not in state or state[key].shape != tensor.shape:
            found = f"has the shape {tuple(state[key].shape)}" if key in state else "is missing"
            raise BpreError(
                f"{path} does not hold {backbone} weights: {key} {found}, and should be {tuple(tensor.shape)}. "
                "Name its architecture with --backbone."
            )
        if not state[key].isfinite().all():
            raise BpreError(f"{path} holds values that are not finite in {key}. Use an earlier checkpoint.")
    if extra := [key for key in state if key.startswith(("visual.", "transformer.")) and key not in clip.state_dict()]:
        raise BpreError(f"{path} has layers that {backbone} lacks, such as {extra[0]}. Merge them in, or use another.")
    clip.load_state_dict({key: state[key] for key in needed}, strict=False)
    return clip


def _first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
