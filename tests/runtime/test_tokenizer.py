import functools
import logging
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bpre.models.backbones import BACKBONES
from bpre.runtime import Classifier
from bpre.runtime.errors import UsageError
from bpre.runtime.model.bundle import Bundle
from bpre.runtime.model.tokenizer import CLEANING, Tokenizer


@pytest.fixture(scope="module")
def tokenizer(tiny_bundle):
    return Tokenizer(Bundle.open(tiny_bundle))


@pytest.fixture(scope="module")
def siglips(tiny_siglip_bundle):
    return Tokenizer(Bundle.open(tiny_siglip_bundle))


@pytest.fixture(scope="module")
def reference():
    encode = pytest.importorskip("open_clip").SimpleTokenizer().encode
    return lambda prompt: [49406, *encode(prompt), 49407]


def test_known_ids(tokenizer):
    assert tokenizer.encode(["A  photo of a CAT.", "é寿司", ""]) == [
        [49406, 320, 1125, 539, 320, 2368, 269, 49407],
        [49406, 3459, 161, 107, 123, 34517, 372, 49407],
        [49406, 49407],
    ]


@settings(max_examples=300)
@given(st.text(st.characters(exclude_categories=["Cn"]), max_size=12))
@example("Crème brûlée, Straße, İstanbul")
@example("cafe\u0301 cafÃ© &amp;amp; <b>")
@example("ворота открыты")
@example("بوابة مفتوحة")
@example("गेट खुला है")
@example("门开着 ｆｕｌｌ 문 🚪👍🏽")  # noqa: RUF001
@example("it's DON’T we'll 3.14 ½ x²\t\u00a0\n")  # noqa: RUF001
def test_ids_equal_open_clips(tokenizer, reference, prompt):
    assert tokenizer.encode([prompt]) == [reference(prompt)]


def test_ids_equal_open_clips_on_real_prose(tokenizer, reference):
    pages = (Path(__file__).parents[2] / "docs").glob("*.md")
    lines = [line[:60] for page in pages for line in page.read_text("utf-8").splitlines() if "_of_text>" not in line]
    assert len(lines) > 500
    assert tokenizer.encode(lines) == [reference(line) for line in lines]


@given(prompt=st.text(st.characters(max_codepoint=0x500, exclude_categories=["Cn"]), max_size=20))
@example(prompt="Gate_OPEN - it's &amp;amp;  half-open!")
def test_siglips_prompts_are_cleaned_as_open_clip_cleans_them(prompt):
    clean = pytest.importorskip("open_clip.tokenizer").get_clean_fn("canonicalize")
    steps = [CLEANING[step] for step in BACKBONES["siglip2-b16"].cleaning]
    assert functools.reduce(lambda text, step: step(text), steps, prompt) == clean(prompt)


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("bpre"), "propagate", True)
    return lambda: [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]


def test_words_that_clip_cannot_read_get_one_warning_with_the_fix(tiny_bundle, warnings):
    Classifier(tiny_bundle, ["cat", "кошка", "猫", "قطة", "बिल्ली"], templates=["{}", "a {}."])
    (warning,) = warnings()
    assert "'кошка', '猫', 'قطة' and more" in warning and "bpre export --backbone siglip2-b16" in warning


def test_accents_signs_and_a_multilingual_backbone_get_no_warning(tiny_bundle, tiny_siglip_bundle, warnings):
    Classifier(tiny_bundle, ["crème brûlée", "a 5 µm crack at 20 °C", "½ full → 🚪", "jalapeño"])
    Classifier(tiny_siglip_bundle, ["кошка", "猫"])
    assert warnings() == []


def test_the_end_marker_in_a_prompt_is_plain_text(tokenizer):
    assert tokenizer.encode(["a <end_of_text> cat"])[0].count(49407) == 1


def test_the_longest_prompt_passes_and_a_longer_one_is_refused(tokenizer):
    assert len(tokenizer.encode(["cat " * 75])[0]) == 77
    with pytest.raises(UsageError, match="78 tokens"):
        tokenizer.encode(["cat " * 76])
    with pytest.raises(UsageError, match="10,000,000 characters"):
        tokenizer.encode(["x" * 10_000_000])
