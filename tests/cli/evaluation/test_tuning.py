"""TPT and TPS in `bpre eval`: they need views, and TPT needs the text encoder's own weights."""

import json

import numpy as np
import pytest
from bundles import tiny_clip, tiny_siglip
from evaluating import clusters, measured, paint_folders, save

from bpre.cli.evaluation import tuner
from bpre.cli.evaluation.presets import PRESETS
from bpre.cli.evaluation.trials import plan_trials
from bpre.runtime import Classifier, UsageError
from bpre.runtime.learning.method import METHODS


@pytest.fixture
def folder(tmp_path):
    paint_folders(tmp_path / "set", ["cat", "coffee_cup", "gate"], 2)
    return tmp_path / "set"


@pytest.mark.parametrize(("bundle", "clip"), [("tiny_bundle", tiny_clip), ("tiny_siglip_bundle", tiny_siglip)])
def test_tpt_starts_from_the_bundles_own_logits_and_moves_them(request, monkeypatch, folder, tmp_path, bundle, clip):
    monkeypatch.setattr(tuner, "load_clip", lambda _: clip())
    common = folder, "--model", request.getfixturevalue(bundle), "--views", 4, "--logits", tmp_path / "logits.npy"

    def logits(*options):
        return measured(*common, *options), np.load(tmp_path / "logits.npy")

    plain, expected = logits("--method", "zero-shot", "--template", "a photo of a {}.")
    np.testing.assert_allclose(logits("--method", "tpt", "--set", "lr=0")[1], expected, atol=0.2)
    found, tuned = logits("--method", "tpt")
    assert np.abs(tuned - expected).max() > 1
    assert (found["zero_shot_accuracy"], found["settings"]) == (plain["accuracy"], {"lr": 5e-3, "view_share": 0.1})
    np.testing.assert_array_equal(logits("--method", "tpt", "--order", "stored")[1], tuned)  # it remembers nothing


def test_tpt_refuses_what_it_cannot_tune(monkeypatch, folder, tmp_path, tiny_bundle):
    monkeypatch.setattr(tuner, "load_clip", lambda _: tiny_clip(seed=2))
    options = "--method", "tpt", "--views", 4
    with pytest.raises(UsageError, match="exported from others"):
        measured(folder, "--model", tiny_bundle, *options)
    (classes := tmp_path / "classes.json").write_text(json.dumps({"cat": [], "coffee cup": [], "gate": [1.0] * 32}))
    with pytest.raises(UsageError, match="'gate' has no prompts"):
        measured(folder, "--model", tiny_bundle, "--classes", classes, *options)
    with pytest.raises(UsageError, match="Evaluate the images"):
        measured(save(tmp_path, clusters()), *options)
    with pytest.raises(UsageError, match="Only bpre eval runs tpt"):
        Classifier(tiny_bundle, "cat,gate", method="tpt")


@pytest.mark.parametrize("methods", ["tps", "tpt", "bpre,tps", "all,tpt"])
def test_one_view_is_refused_before_any_model_is_opened(folder, methods):
    with pytest.raises(UsageError, match=r"With one view, tp[st] has nothing to adapt to"):
        measured(folder, "--model", "never opened", "--method", methods)


def test_all_has_tps_only_with_views_and_never_tpt(tmp_path, caplog):
    arrays = clusters(3, 3)
    file = save(tmp_path, arrays | {"embeddings": arrays["embeddings"][:, None].repeat(2, 1)})
    assert tuple(row["method"] for row in measured(file, "--method", "all")["results"]) == METHODS
    assert "tps" not in caplog.text
    assert "tps" not in [row["method"] for row in measured(file, "--method", "all", "--views", 1)["results"]]
    assert "Left out the method tps" in caplog.text


def test_a_preset_brings_the_weight_that_dmns_authors_found():
    alphas = [plan_trials(["dmn-zs"], {}, {}, preset=PRESETS.get(name))[0] for name in ("eurosat", "imagenet", "")]
    assert [trial.settings["alpha"] for trial in alphas] == [0.3, 1, 1]
    assert [PRESETS[name].published("rn50", "tpt") for name in ("eurosat", "dtd")] == [28.33, None]
