"""A backbone's weights, from Hugging Face through open_clip or from a local file."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import open_clip
from huggingface_hub import constants as hub_settings

from bpre.export.torchscript import is_torchscript, read_torchscript
from bpre.models.backbones import BACKBONES
from bpre.runtime.errors import BpreError, UsageError

Clip: TypeAlias = open_clip.CLIP | open_clip.CustomTextCLIP  # open_clip builds SigLIP as the second

LONGEST_TIMEOUT = 86400  # seconds. Users set years to mean never, and the hub's client crashes on more than 24 days


def load_clip(backbone: str, weights: Path | None = None, *, gelu: bool = False) -> Clip:
    """open_clip's model of `backbone`, in fp32. `gelu` is for weights trained with GELU, not OpenAI's QuickGELU."""
    if backbone not in BACKBONES:
        raise UsageError(f"There is no backbone {backbone!r}. Choose one of {', '.join(BACKBONES)}.")
    name, pretrained = BACKBONES[backbone].architecture, BACKBONES[backbone].pretrained
    if gelu and pretrained != "openai":
        raise UsageError(f"--gelu is for CLIP's weights. Leave it out for {backbone}, or choose another --backbone.")
    if gelu and weights is None:
        raise UsageError("OpenAI's weights were trained with QuickGELU. Leave out --gelu, or give --weights.")
    if pretrained == "openai" and not gelu:
        name += "-quickgelu"
    if weights is None:
        with fetching(f"the weights of {backbone}", "give a local copy with --weights FILE"):
            clip = open_clip.create_model(name, pretrained=pretrained)
    else:
        clip = _read(name, backbone, weights)
    return clip.eval().requires_grad_(False)


def identify(clip: Clip) -> str:
    """A hash of all that decides the embeddings, whatever file the weights came from."""
    activation = getattr(clip, "text", clip).transformer.resblocks[0].mlp.gelu
    digest = hashlib.sha256(type(activation).__name__.encode())
    for name, tensor in sorted(clip.state_dict().items()):
        if tensor.ndim:  # the scalars are the logit scale and counters from training
            digest.update(name.encode())
            digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()


@contextmanager
def fetching(what: str, otherwise: str) -> Iterator[None]:
    """Words a failed download for the user."""
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(hub_settings, name, min(getattr(hub_settings, name), LONGEST_TIMEOUT))
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise BpreError(
            f"Cannot fetch {what} from Hugging Face ({_first_line(error)}). Check the connection, or {otherwise}."
        ) from error


def _read(name: str, backbone: str, path: Path) -> Clip:
    if not path.is_file():
        raise UsageError(f"There is no file {path}. --weights takes one .safetensors, .pt or .bin file.")
    try:
        state = read_torchscript(path) if is_torchscript(path) else open_clip.factory.load_state_dict(str(path))
    except Exception as error:  # each of the readers has errors of its own
        raise BpreError(
            f"Cannot read {path} as weights ({_first_line(error)}). "
            "Give a whole .safetensors, .pt or .bin file with a state dict of open_clip's or OpenAI's."
        ) from error
    config = open_clip.get_model_config(name)
    clip = (open_clip.CustomTextCLIP if config.pop("custom_text", False) else open_clip.CLIP)(**config)
    if not isinstance(state, dict) or not {"text_projection", "text.text_projection.weight"} & set(state):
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
    towers = ("visual.", "transformer.", "text.")
    if extra := [key for key in state if key.startswith(towers) and key not in clip.state_dict()]:
        raise BpreError(f"{path} has layers that {backbone} lacks, such as {extra[0]}. Merge them in, or use another.")
    clip.load_state_dict({key: state[key] for key in needed}, strict=False)
    return clip


def _first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
