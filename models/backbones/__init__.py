"""The backbones that bpre exports, and what each needs of the device that runs it. This file imports no torch."""

from dataclasses import dataclass

Colour = tuple[float, float, float]

MEAN = (0.48145466, 0.4578275, 0.40821073)
STD = (0.26862954, 0.26130258, 0.27577711)
HALF = (0.5, 0.5, 0.5)  # SigLIP's mean and deviation


@dataclass(frozen=True)
class Backbone:
    """The defaults are those of OpenAI's CLIP. docs/export.md says what each means in a bundle's manifest."""

    name: str
    architecture: str  # open_clip's name for it
    pretrained: str = "openai"  # open_clip's name for its weights
    vocabulary: str | None = None  # the Hugging Face repository of its tokenizer, unless that is CLIP's own
    mean: Colour = MEAN
    std: Colour = STD
    fit: str = "stretch"
    headroom: float = 1.5
    cleaning: tuple[str, ...] = ("mend", "unescape", "unescape", "single_spaces", "lower")
    pad_id: int = 0
    always_padded: bool = False
    multilingual: bool = False
    extra_templates: tuple[str, ...] = ()
    logit_scale: float = 100.0


BACKBONES = {
    backbone.name: backbone
    for backbone in (
        Backbone(
            "siglip2-b16",
            "ViT-B-16-SigLIP2",
            pretrained="webli",
            vocabulary="timm/ViT-B-16-SigLIP2",
            mean=HALF,
            std=HALF,
            cleaning=("mend", "unescape", "unescape", "no_punctuation", "lower", "single_spaces"),
            always_padded=True,
            multilingual=True,
            # It was trained on bare captions, and a camera's frames are plain, and grey at night.
            extra_templates=("{}", "a black and white photo of {}.", "a webcam picture showing {}."),
            logit_scale=112.67,
        ),
        Backbone("vit-b16", "ViT-B-16"),
        Backbone("rn50", "RN50", headroom=2.0),  # a ResNet feels a change of texture more than a ViT does
        Backbone("vit-b32", "ViT-B-32"),
        Backbone("vit-l14", "ViT-L-14"),
    )
}
