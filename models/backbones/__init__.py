"""The backbones that bpre exports, and what each needs of the device that runs it. This file imports no torch."""

from dataclasses import dataclass

MEAN = (0.48145466, 0.4578275, 0.40821073)
STD = (0.26862954, 0.26130258, 0.27577711)


@dataclass(frozen=True)
class Backbone:
    """The defaults are those of OpenAI's CLIP. docs/export.md says what each means in a bundle's manifest."""

    name: str
    architecture: str  # open_clip's name for it
    mean: tuple[float, float, float] = MEAN
    std: tuple[float, float, float] = STD
    fit: str = "crop"
    headroom: float = 1.5
    cleaning: tuple[str, ...] = ("mend", "unescape", "unescape", "single_spaces", "lower")
    pad_id: int = 0
    always_padded: bool = False
    logit_scale: float = 100.0


BACKBONES = {
    backbone.name: backbone
    for backbone in (
        Backbone("vit-b16", "ViT-B-16"),
        Backbone("rn50", "RN50", headroom=2.0),  # a ResNet feels a change of texture more than a ViT does
        Backbone("vit-b32", "ViT-B-32"),
        Backbone("vit-l14", "ViT-L-14"),
    )
}
