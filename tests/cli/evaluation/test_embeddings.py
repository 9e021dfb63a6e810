"""`bpre eval` on an .npz, which needs no bundle."""

import json
import statistics
from pathlib import Path

import numpy as np
import pytest
from evaluating import clusters, measured, printed, save

from bpre.cli.evaluation.orders import ORDERS, unit
from bpre.runtime.errors import BpreError, UsageError
from bpre.runtime.learning.adapter import Adapter
from bpre.runtime.learning.method import DEFAULT_METHOD, METHODS


@pytest.fixture
def arrays():
    return clusters()


@pytest.fixture
def npz(tmp_path, arrays):
    return save(tmp_path, arrays)


def zero_shot_logits(arrays, key="text"):
    return 100 * unit(arrays["embeddings"]) @ unit(arrays[key]).T


def test_the_command_prints_one_object_for_the_default_method_in_a_shuffle(bpre, npz, arrays, tmp_path):
    result = bpre("eval", npz, "--json", "--answers", tmp_path / "answers.jsonl")
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    answers = [json.loads(line) for line in (tmp_path / "answers.jsonl").read_text().splitlines()]
    assert (found["method"], found["order"], found["frames"]) == (DEFAULT_METHOD, "random", 60)
    assert found["accuracy"] == pytest.approx(100 * np.mean([line["label"] == line["truth"] for line in answers]))
    expected = 100 * np.mean(zero_shot_logits(arrays).argmax(1) == arrays["labels"])
    assert 50 < found["zero_shot_accuracy"] == pytest.approx(expected) != 100
    frames = [line["frame"] for line in answers]
    assert frames != sorted(frames) == list(range(60))


def test_every_method_runs_in_every_order(tmp_path):
    found = measured(save(tmp_path, clusters(3, 3)), "--method", "all", "--order", "few,small", "--order", "stored")
    rows = [(row["order"], row["method"]) for row in found["results"]]
    assert rows == [(order, method) for order in ("few", "small", "stored") for method in METHODS if method != "tps"]
    rows = measured(save(tmp_path, clusters(3, 3)), "--method", "zero-shot", "--order", "all")["results"]
    assert [(row["order"], row["gain"]) for row in rows] == [(order, 0) for order in ORDERS]


def test_the_table_has_the_means_and_spreads_of_the_single_seeds(npz):
    arguments = npz, "--method", "bpre", "--order", "longtail"
    singles = [measured(*arguments, "--seed", seed)["accuracy"] for seed in (3, 4, 5)]
    assert statistics.stdev(singles) > 0
    row = next(line for line in printed(*arguments, "--seed", 3, "--seeds", 3).splitlines() if "bpre" in line)
    assert f"{statistics.mean(singles):.2f} ±{statistics.stdev(singles):.2f}" in row


def test_row_i_of_the_logits_is_frame_i_whatever_the_order(npz, arrays, tmp_path):
    printed(npz, "--method", "bpre,tda", "--logits", tmp_path / "logits", "--answers", tmp_path / "answers")
    logits = np.load(tmp_path / "logits")
    adapter = Adapter(unit(arrays["text"]), method="bpre")
    for line in (tmp_path / "answers").read_text().splitlines():
        frame = json.loads(line)["frame"]
        adapter.step(arrays["embeddings"][frame : frame + 1])
        assert logits[frame] == pytest.approx(np.array(adapter.logits()), abs=1e-3)
    assert logits.shape == (60, 4)


def test_logits_that_a_stream_did_not_score_are_nan(arrays, tmp_path):
    npz = save(tmp_path, arrays | {"frames_small_0": [59, 16, 59], "classes_small_0": [3, 1]})
    found = measured(npz, "--method", "zero-shot", "--order", "small", "--logits", tmp_path / "logits.npy")
    expected = np.full((60, 4), np.nan)
    expected[np.ix_([16, 59], [1, 3])] = zero_shot_logits(arrays)[np.ix_([16, 59], [1, 3])]
    np.testing.assert_allclose(np.load(tmp_path / "logits.npy"), expected, atol=1e-3)
    assert found["frames"] == 3


def test_a_backbone_in_the_files_name_sets_the_logit_scale(arrays, tmp_path):
    measured(save(tmp_path, arrays, "set.siglip2-b16.npz"), "--method", "zero-shot", "--logits", tmp_path / "a.npy")
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), 1.1267 * zero_shot_logits(arrays), atol=1e-3)


def test_any_text_key_can_be_picked(arrays, tmp_path):
    arrays["text_mixed"] = arrays["text"][[1, 0, 2, 3]]
    npz = save(tmp_path, arrays)
    expected = 100 * np.mean(zero_shot_logits(arrays, "text_mixed").argmax(1) == arrays["labels"])
    for key in ("text_mixed", "mixed"):
        assert measured(npz, "--method", "zero-shot", "--text", key)["accuracy"] == pytest.approx(expected)
    assert measured(npz, "--method", "zero-shot")["accuracy"] > expected


def test_shots_teach_with_each_classes_first_frames_and_score_the_rest(arrays, tmp_path, caplog):
    arrays["text"] = clusters(seed=1)["text"]  # names that say nothing
    arguments = "--order", "stored", "--shots", 5, "--logits", tmp_path / "logits.npy"
    found = measured(save(tmp_path, arrays), "--method", f"{DEFAULT_METHOD},tda", *arguments)
    assert np.array_equal(np.isnan(np.load(tmp_path / "logits.npy")[:, 0]), np.arange(60) % 15 < 5)
    assert [(row["taught"], row["frames"]) for row in found["results"]] == [(True, 40), (False, 40), (False, 40)]
    assert found["gain"] > 20
    assert "tda cannot be taught" in caplog.text


def test_a_sweep_is_a_grid_of_the_runs_that_set_would_give(npz):
    rows = measured(npz, "--method", "bpre,tda", "--sweep", "bpre.alpha=0,50", "--sweep", "r_min=0,0.4")["results"]
    assert [row["sweep"] for row in rows] == [{"r_min": r, "alpha": a} for r in (0, 0.4) for a in (0, 50)] + [{}, {}]
    single = measured(npz, "--method", "bpre", "--set", "alpha=50", "--set", "r_min=0.4")
    assert rows[3]["runs"] == single["results"][0]["runs"] != rows[2]["runs"]


def test_views_in_the_file_are_used(arrays, tmp_path):
    noise = np.random.default_rng(0).normal(size=(60, 3, 16))
    npz = save(tmp_path, arrays | {"embeddings": arrays["embeddings"][:, None] + noise})
    every, plain = measured(npz, "--method", "bpre"), measured(npz, "--method", "bpre", "--views", 1)
    assert (every["views"], plain["views"]) == (3, 1)
    assert every["zero_shot_accuracy"] == plain["zero_shot_accuracy"]
    assert every["calibration_error"] != plain["calibration_error"]


def test_broken_embeddings_are_reported_and_left_out(arrays, tmp_path):
    arrays["embeddings"][[2, 9]] = [[0], [np.nan]]
    found = measured(save(tmp_path, arrays), "--method", "bpre")
    assert ([frame["source"] for frame in found["unreadable"]], found["frames"]) == (["frame 2", "frame 9"], 58)


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(arrays, tmp_path):
    npz = save(tmp_path, arrays | {"classes": np.array([Toucher(tmp_path / "touched")] * 4)})
    with pytest.raises(BpreError, match=r"`classes` must be saved as strings.*dtype=str"):
        printed(npz, "--method", "bpre")
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"text": None}, "it has no `text`"),
        ({"text": np.ones((4, 9))}, "4 classes of width 16"),
        ({"text": np.zeros((4, 16))}, "zero or not finite"),
        ({"labels": np.arange(60)}, "from 0 to 3"),
        ({"labels": np.zeros(59, int)}, "one row for each frame"),
        ({"embeddings": np.ones(60)}, "`embeddings` must be"),
        ({"frames_idle_0": [60]}, "from 0 to 59"),
        ({"frames_small_0": [59], "classes_small_0": [0, 1]}, "every class of its stream"),
    ],
)
def test_a_malformed_file_is_named_with_its_fault(arrays, tmp_path, change, message):
    npz = save(tmp_path, {key: value for key, value in (arrays | change).items() if value is not None})
    with pytest.raises(BpreError, match=rf"set\.npz.*{message}"):
        printed(npz, "--method", "bpre")


def test_a_cut_file_fails_with_one_message(bpre, npz):
    npz.write_bytes(npz.read_bytes()[:2000])
    result = bpre("eval", npz)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)
    assert f"Cannot read {npz}" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--method clip", "no method 'clip'"),
        ("--order backwards", "no order 'backwards'"),
        ("--set alhpa=1", "Did you mean 'alpha'"),
        ("--set tda.alpha=1", "not being evaluated"),
        ("--sweep queue", "NAME=NUMBER,NUMBER"),
        ("--sweep queue=1,2.5", "whole number"),
        ("--settings mine", "preset, released, paper"),
        ("--preset mnist", "no preset 'mnist'"),
        ("--preset eurosat", "eurosat has 10 classes"),
        ("--text cupl", "--text from: text"),
        ("--template {}", "already encoded"),
        ("--views 2", "holds 1 view"),
        ("--shots 15", "fewer --shots"),
        ("--logits set.npz", "a different file"),
        ("--report missing/report.html", "not a folder that you can write to"),
    ],
)
def test_wrong_usage_names_the_fix(npz, monkeypatch, arguments, message):
    monkeypatch.chdir(npz.parent)
    with pytest.raises(UsageError, match=message):
        printed(npz, "--method", "bpre", *arguments.split())
