"""A backbone's vocabulary, in the form that the `tokenizers` library reads."""

import json
from pathlib import Path
from typing import Any

import huggingface_hub
from open_clip.tokenizer import SimpleTokenizer

from bpre.export.weights import fetching
from bpre.models.backbones import Backbone
from bpre.runtime.errors import BpreError
from bpre.runtime.model.bundle import TOKENIZER

WORDS = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"


def tokenizer_json(backbone: Backbone, local: Path | None = None) -> bytes:
    """The tokenizer of cleaned text. `local` stands in for the download, if the backbone needs one."""
    description = _published(backbone.vocabulary, local) if backbone.vocabulary else _clips()
    return json.dumps(description, ensure_ascii=False, separators=(",", ":")).encode()


def _published(repository: str, path: Path | None) -> dict[str, Any]:
    if path is None:
        with fetching(f"{repository}/{TOKENIZER}", "put a copy beside the file that you give as --weights"):
            path = Path(huggingface_hub.hf_hub_download(repository, TOKENIZER))
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise BpreError(f"Cannot read {path} as a tokenizer ({error}). Copy it again from {repository}.") from error


def _clips() -> dict[str, Any]:
    """Unlike open_clip's, it reads "<end_of_text>" in a prompt as plain text."""
    source = SimpleTokenizer()
    start, end = "<start_of_text>", "<end_of_text>"
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    words = {"type": "Split", "pattern": {"Regex": WORDS}, "behavior": "Removed", "invert": True}
    return {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [words, byte_level]},
        "post_processor": {
            "type": "RobertaProcessing",
            "cls": [start, source.encoder[start]],
            "sep": [end, source.encoder[end]],
            "trim_offsets": False,
            "add_prefix_space": False,
        },
        "model": {
            "type": "BPE",
            "end_of_word_suffix": "</w>",
            "vocab": source.encoder,
            "merges": list(source.bpe_ranks),
        },
    }
