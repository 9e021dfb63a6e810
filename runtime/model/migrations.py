"""From each released format of a bundle's manifest to the next. Each function is pure, and none ever changes."""

from collections.abc import Callable
from typing import Any

Manifest = dict[str, Any]


def _from_1(old: Manifest) -> Manifest:
    """Format 1 held only OpenAI's CLIP, and left what that needs unsaid."""
    kept = {key: value for key, value in old.items() if key not in ("image_size", "context_length")}
    image = {
        "size": old["image_size"],
        "mean": [0.48145466, 0.4578275, 0.40821073],
        "std": [0.26862954, 0.26130258, 0.27577711],
        "fit": "stretch",
        "headroom": 2.0 if str(old["backbone"]).startswith("rn") else 1.5,
    }
    text = {
        "context_length": old["context_length"],
        "cleaning": ["mend", "unescape", "unescape", "single_spaces", "lower"],
        "pad_id": 0,
        "always_padded": False,
        "multilingual": False,
    }
    return {**kept, "logit_scale": 100.0, "image": image, "text": text}


MIGRATIONS: dict[int, Callable[[Manifest], Manifest]] = {1: _from_1}
