"""The 15 data sets of the BPRE paper (arXiv 2503.09394): their usual layouts, prompts, settings and published results.

Layouts are CoOp's (github.com/KaiyangZhou/CoOp). Templates and each set's settings are those of DPE
(github.com/zhangce01/DPE-CLIP), on which BPRE builds: BPRE's own settings were released for Caltech101 alone.
"""

from dataclasses import dataclass

from bpre.runtime.classes import ENSEMBLE
from bpre.runtime.errors import UsageError, require

PAPER_MODEL = "vit-b16"  # its other one, rn50, is had by naming it
PAPER_FIT = "crop"
RECIPES = ("preset", "released", "paper")
PAPER_SETTINGS = {"alpha": 4.0, "beta": 4.0, "tau_queue": 0.01, "tau_confidence": 1.0, "threshold": 0.1}
# The weight of DMN-ZS's memory, where it is not 1. Its authors search it on each test set's labels, and these are
# the values in their log for ViT-B/16 (github.com/YBZh/DMN).
DMN_ALPHAS = {"dtd": 10, "flowers102": 10, "sun397": 3} | dict.fromkeys(
    ("caltech101", "cars", "eurosat", "food101", "ucf101"), 0.3
)
EIGHTY = ()  # stands for OpenAI's 80 ImageNet templates, which open_clip ships


@dataclass(frozen=True)
class Preset:
    name: str
    classes: int
    folder: str  # the set's own, under a root that holds them all
    listing: str  # within that: a split file, or the folder of class folders
    dpe: tuple[float, float, float, float]  # alpha, beta, lr, align
    templates: tuple[str, ...] = ENSEMBLE

    @property
    def imagenet(self) -> bool:
        return self.name.startswith("imagenet")

    @property
    def views(self) -> int:
        return 64 if self.imagenet else 1

    def check(self, classes: int) -> None:
        if classes != self.classes:
            raise UsageError(
                f"{self.name} has {self.classes:,} classes, and this data has {classes:,}. "
                "Give the whole test set, or leave out --preset."
            )

    def prompt_templates(self) -> list[str]:
        if self.templates == EIGHTY:
            return [template("{}") for template in require("open_clip", "export").OPENAI_IMAGENET_TEMPLATES]
        return list(self.templates)

    def published(self, backbone: str | None, method: str) -> float | None:
        """The top-1 accuracy that the paper gives, if it gives one."""
        figures = PUBLISHED.get((backbone or "", method), ())
        return (figures if isinstance(figures, dict) else dict(zip(PRESETS, figures, strict=False))).get(self.name)


# fmt: off
PRESETS = {preset.name: preset for preset in (
    Preset("aircraft", 100, "fgvc_aircraft", "images_variant_test.txt", (6, 2, 6e-4, 0.2),
           ("a photo of a {}, a type of aircraft.",)),
    Preset("caltech101", 100, "caltech-101", "split_zhou_Caltech101.json", (15, 5, 6e-4, 0.2)),
    Preset("cars", 196, "stanford_cars", "split_zhou_StanfordCars.json", (3, 7, 1e-4, 1.5),
           ("a photo of a {}.", "A {} featuring a wide range of color options for easy selection.")),
    Preset("dtd", 47, "dtd", "split_zhou_DescribableTextures.json", (6, 3, 6e-4, 0.2),
           ("{} texture.",)),
    Preset("eurosat", 10, "eurosat", "split_zhou_EuroSAT.json", (3, 8, 5e-5, 0.2),
           ("a centered satellite photo of {}.",)),
    Preset("flowers102", 102, "oxford_flowers", "split_zhou_OxfordFlowers.json", (2.5, 5, 1e-4, 0.2),
           ("a photo of a {}, a type of flower.",)),
    Preset("food101", 101, "food-101", "split_zhou_Food101.json", (3, 1, 2e-4, 0.2),
           ("a photo of {}, a type of food.",)),
    Preset("pets", 37, "oxford_pets", "split_zhou_OxfordPets.json", (4, 7, 5e-5, 0.2),
           ("a photo of a {}, a type of pet.",)),
    Preset("sun397", 397, "sun397", "split_zhou_SUN397.json", (6, 3, 2e-4, 0.2)),
    Preset("ucf101", 101, "ucf101", "split_zhou_UCF101.json", (9, 8, 4e-4, 0.2),
           ("a photo of a person doing {}.",)),
    Preset("imagenet", 1000, "imagenet", "images/val", (6, 5, 6e-4, 0.5)),
    Preset("imagenet-a", 200, "imagenet-adversarial", "imagenet-a", (6, 5, 3e-4, 2.5)),
    Preset("imagenet-v2", 1000, "imagenetv2", "imagenetv2-matched-frequency-format-val", (3, 8, 5e-4, 0.5)),
    Preset("imagenet-r", 200, "imagenet-rendition", "imagenet-r", (3, 8, 6e-4, 0), EIGHTY),
    Preset("imagenet-sketch", 1000, "imagenet-sketch", "images", (7, 7.45, 6e-4, 0.2), EIGHTY),
)}

PUBLISHED: dict[tuple[str, str], tuple[float, ...] | dict[str, float]] = {  # in the order of the presets, or by name
    ("vit-b16", "zero-shot"): (23.67, 93.35, 65.48, 44.27, 42.01, 67.44, 83.65, 88.25, 62.59, 65.13),
    ("vit-b16", "tda"):       (23.91, 94.24, 67.28, 47.40, 58.00, 71.42, 86.14, 88.63, 67.62, 70.66),
    ("vit-b16", "dpe"):       (28.95, 94.81, 67.31, 54.20, 55.79, 75.07, 86.17, 91.14, 70.07, 70.44),
    ("vit-b16", "bpre"):      (29.76, 95.17, 67.73, 55.32, 55.94, 76.86, 86.36, 92.48, 70.24, 71.13,
                               72.22, 60.67, 65.50, 80.68, 53.45),
    ("vit-b16", "tpt"):       {"caltech101": 94.16, "eurosat": 42.44, "ucf101": 68.04},
    ("vit-b16", "tps"):       {"imagenet": 70.19},
    ("vit-b16", "dmn-zs"):    {"imagenet": 72.25},
    ("rn50", "tpt"):          {"caltech101": 87.02, "eurosat": 28.33, "ucf101": 60.82},
    ("rn50", "zero-shot"):    (15.66, 85.88, 55.70, 40.37, 23.69, 61.75, 73.97, 83.57, 58.80, 58.84),
    ("rn50", "tda"):          (17.61, 89.70, 57.78, 43.74, 42.11, 68.74, 77.75, 86.18, 62.53, 64.18),
    ("rn50", "dpe"):          (19.80, 90.83, 59.26, 50.18, 41.67, 67.60, 77.83, 85.97, 64.23, 61.98),
    ("rn50", "bpre"):         (22.05, 91.24, 59.71, 52.96, 44.74, 69.79, 77.59, 87.35, 64.88, 63.13,
                               63.77, 30.77, 56.97, 63.94, 39.91),
}
# fmt: on


def find_preset(name: str) -> Preset:
    if name.lower() not in PRESETS:
        raise UsageError(f"There is no preset '{name}'. Choose from {', '.join(PRESETS)}.")
    return PRESETS[name.lower()]


def recipe_settings(method: str, recipe: str, preset: Preset | None) -> dict[str, float]:
    """How `method` departs from its defaults on a preset's data. The recipe is a choice for `bpre` alone."""
    tuned = dict(zip(("alpha", "beta", "lr", "align"), preset.dpe, strict=True)) if preset else {}
    name = preset.name if preset else ""
    if method == "dmn-zs" and name in DMN_ALPHAS:
        return {"alpha": DMN_ALPHAS[name]}
    if method != "bpre":
        return tuned if method == "dpe" else {}
    settings = {"preset": {} if name == "caltech101" else tuned, "released": {}, "paper": PAPER_SETTINGS}[recipe]
    return {**settings, "answer_from_mean": 1} if name == "imagenet-a" else dict(settings)
