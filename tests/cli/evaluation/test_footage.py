"""`bpre eval` on tables, videos and exports, held to `bpre run`."""

import csv
import json
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from statistics import mean
from types import SimpleNamespace

import pytest
from evaluating import measured, paint, printed
from media import photo, write_video
from PIL import Image

from bpre.cli.footage import cached
from bpre.cli.footage.starts import find_examples
from bpre.runtime.errors import BpreError, UsageError
from bpre.runtime.learning.method import DEFAULT_METHOD
from bpre.runtime.model.bundle import Bundle
from bpre.runtime.model.model import Model, Prepared
from bpre.runtime.routine import Routine

pytest_plugins = ["gpu_double"]

TRUTH = ["open", "open", "open", "shut", "shut", "shut", "shut", "leaf", "open", "open", "shut", "shut"]


def write_table(path, rows, heading=("file", "label")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([heading, *rows])
    return path


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


def recall(lines, key="label"):
    return 100 * mean(
        mean(line[key] == truth for line in lines if line["truth"] == truth) for truth in {x["truth"] for x in lines}
    )


def assert_same(ours, runs, *keys):
    assert len(ours) == len(runs) > 0
    for key in ("source", "label", "zero_shot_label", "still", "blank", *keys):
        assert [line.get(key) for line in ours] == [line.get(key) for line in runs], key
    assert [line["score"] for line in ours] == pytest.approx([line["score"] for line in runs], abs=1e-4)


@pytest.fixture
def frames(tmp_path):
    return [paint(tmp_path / "frames" / f"{number}.jpg", number) for number in range(len(TRUTH))]


@pytest.fixture
def table(tmp_path, frames):
    return write_table(tmp_path / "frames.csv", zip(frames, TRUTH, strict=True))


@pytest.fixture
def model(tiny_bundle):
    return "--model", tiny_bundle


def test_each_camera_gets_the_answers_of_a_run_of_its_own(bpre, model, frames, tmp_path):
    Image.new("RGB", (80, 60)).save(frames[5])
    for number, label in enumerate(["open", "shut", "leaf"]):
        paint(tmp_path / "examples" / label / "1.jpg", 50 + number)
    (kept := tmp_path / "kept").mkdir()
    state = "--state", kept / "state.bin"
    options = *model, "--classes", "shut,open", "--background", "leaf", "--region", "0.25,0,0.75,1", "--min-score", 0.5
    options += "--template", "a {} gate"
    assert bpre("run", *frames[::-1], *options, *state, "--fit", "pad").returncode == 0
    before = {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in kept.iterdir()}
    options += "--examples", tmp_path / "examples"

    rows = [(frames[at], TRUTH[at], camera, at) for at in (7, 2, 11, 0, 1, 9, 3, 4, 10, 5, 6, 8) for camera in "xy"]
    table = write_table(tmp_path / "frames.csv", rows, ("file", "label", "camera", "time"))
    result = measured(table, *options, *state, "--answers", tmp_path / "answers.jsonl")
    assert {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in kept.iterdir()} == before

    runs, ours = (
        lines_of(bpre("run", *frames, *options, *state).stdout),
        lines_of((tmp_path / "answers.jsonl").read_text()),
    )
    assert_same(ours, 2 * runs)
    assert runs[5]["blank"] and len({line["score"] for line in runs}) > 6
    for line, truth in zip(runs, TRUTH, strict=True):
        line["truth"] = truth.replace("leaf", "unknown")
    assert result["frames"] == 24 and result["mean_class_recall"] == pytest.approx(recall(runs))
    assert result["accuracy"] == pytest.approx(100 * mean(line["label"] == line["truth"] for line in runs))
    assert (result["commonest_class"], result["commonest_accuracy"]) == ("shut", 50)
    assert result["commonest_mean_class_recall"] == pytest.approx(100 / 3)
    assert "fit: pad" in result["site"]


@pytest.mark.parametrize("gate", [(), ("--every-frame", "--fps", 5), ("--skip-still", 3, "--freeze", "--views", 2)])
def test_a_video_gets_the_answers_and_events_of_a_run(bpre, model, photos, tmp_path, gate):
    pytest.importorskip("av")
    scenes = {"open": photo(photos[0], (96, 64)), "shut": photo(photos[2], (96, 64))}
    for label, scene in scenes.items():
        (tmp_path / "examples" / label).mkdir(parents=True)
        scene.save(tmp_path / "examples" / label / "1.jpg")
    order = ["open"] * 20 + ["shut"] * 20 + ["open"] * 2 + ["shut"] * 8 + ["open"] * 10
    video = write_video(tmp_path / "gate.mp4", [scenes[label] for label in order])
    rows = [("0:01", "0:02", "open"), (2, 4, "shut"), (4, 4.2, "open"), (4.2, 5, "shut"), (5, "", "open")]
    labels = write_table(tmp_path / "gate.csv", rows, ("start", "end", "label"))
    (tmp_path / "classes.yaml").write_text("open: {prompts: []}\nshut: {prompts: []}\n")
    options = *model, "--classes", tmp_path / "classes.yaml", "--examples", tmp_path / "examples", *gate

    result = measured(video, "--labels", labels, *options, "--events", 3, "--answers", tmp_path / "answers.jsonl")
    ours, step = lines_of((tmp_path / "answers.jsonl").read_text()), 2 if "--fps" in gate else 1
    assert_same(ours, lines_of(bpre("run", video, *options).stdout), "frame", "time")
    assert any(line.get("still") for line in ours) == ("--every-frame" not in gate)
    assert [line["truth"] for line in ours] == ([None] * 10 + order[10:])[::step] and result["frames"] == 50 // step
    assert [result["changes"][key] for key in ("true", "missed", "false")] == [4, 2, 0]
    assert result["changes"]["longest_delay"] == pytest.approx(0.2 * step)
    if not gate:
        events = lines_of(bpre("run", video, *options, "--events", 3).stdout)
        switches = [now for was, now in pairwise(ours) if was["answer"] != now["answer"]]
        assert [(x["frame"], x["answer"]) for x in switches] == [(x["frame"], x["label"]) for x in events]


@pytest.mark.parametrize(("events", "writing"), [((), ()), (("--events", 2), ("--decimal-comma",))])
def test_a_runs_own_table_labels_every_frame_of_a_damaged_video(bpre, model, photos, tmp_path, events, writing):
    av = pytest.importorskip("av")
    scenes = [photo(path, (96, 64)) for path in [photos[0]] * 20 + [photos[2]] * 30]
    (card := tmp_path / "card").mkdir()
    video = write_video(card / "1.mp4", scenes, options={"movflags": "faststart"})
    with av.open(str(video)) as container:
        places = [packet.pos for packet in container.demux()]
    data = bytearray(video.read_bytes()[: places[37]])
    data[places[7] : places[7] + 4] = b"\xff" * 4
    video.write_bytes(data)
    (card / "2.mp4").write_bytes(b"")
    for label, scene in (("007", scenes[0]), ("=café", scenes[-1])):
        (tmp_path / "examples" / label).mkdir(parents=True)
        scene.save(tmp_path / "examples" / label / "1.jpg")
    options = *model, "--classes", "007,=café", "--examples", tmp_path / "examples", *events

    lines = lines_of(bpre("run", card, *options, "--output", tmp_path / "run.csv", *writing).stdout)
    assert [line["frame"] for line in lines if "error" in line] == [7, 37, 0]
    result = measured(tmp_path / "run.csv", *options, "--corrections", 0)
    frames = {name: each["frames"] for name, each in result["by_class"].items()}
    assert frames == {"007": 17, "=café": 16 if events else 17}  # an event comes a frame late
    assert result["accuracy"] == 100 and len(result["unreadable"]) == 2


def test_the_cache_is_opened_once_however_many_workers_ask(tiny_bundle, monkeypatch):
    opened, model = [], cached.CachedModel(Bundle.open(tiny_bundle), "cpu")
    monkeypatch.setattr(cached, "open_cache", lambda *_: time.sleep(0.05) or opened.append({b"": b""}) or opened[-1])
    monkeypatch.setattr(Model, "encode_ahead", lambda _, prepared: prepared)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(model.encode_ahead, [Prepared(b"", b"")] * 4))
    assert len(opened) == 1


def test_a_comparison_encodes_each_frame_once_for_each_encoder_and_framing(
    model, tiny_siglip_bundle, table, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    encoded = Counter()

    def counting(original):
        def call(self, prepared):
            encoded[self.bundle.backbone, prepared.pixels] += prepared.embeddings is None
            return original(self, prepared)

        return call

    monkeypatch.setattr(Model, "embed", counting(Model.embed))
    monkeypatch.setattr(Model, "encode_ahead", counting(Model.encode_ahead))
    (tmp_path / "words.yaml").write_text("Shut: {prompts: [a wall]}\n")
    words = "--words", "open=a gap; a hole,leaf=a twig", "--words", tmp_path / "words.yaml", "--words", "{}!"
    options = table, *model, "--model", tiny_siglip_bundle, *words, "--fit", "stretch", "--fit", "crop"
    result = measured(*options)
    assert list(encoded.values()) == [1] * 2 * 2 * len(TRUTH)

    candidates = result["comparison"]["candidates"]
    assert len(candidates) == 16 and candidates[0]["choosing"] == max(each["choosing"] for each in candidates)
    assert result["mean_class_recall"] == candidates[0]["held_out"]
    assert result["frames"] + result["comparison"]["choosing_frames"] == len(TRUTH)
    assert f"model: {candidates[0]['model']}\n" in result["site"]
    encoded.clear()
    assert printed(*options).endswith(result["site"]) and not encoded.total()


def test_a_gpu_gives_the_cpus_answers_with_an_empty_cache_and_a_full_one(model, table, tmp_path, gpu_double):
    answers = []
    for device in ("cpu", "cuda", "cuda"):
        measured(table, *model, "--device", device, "--precision", "fp32", "--answers", tmp_path / "answers.jsonl")
        answers.append(lines_of((tmp_path / "answers.jsonl").read_text()))
    assert_same(answers[1], answers[0])
    assert_same(answers[2], answers[0])


def test_other_words_are_scored_as_a_class_file_with_them_would_be(model, frames, tmp_path):
    rows = [(frame, truth, at % 2) for at, (frame, truth) in enumerate(zip(frames, "aabbaabbaabb", strict=True))]
    table = write_table(tmp_path / "frames.csv", rows, ("file", "label", "camera"))
    (tmp_path / "own.yaml").write_text("a: {prompts: [a gap, a hole]}\nb:\n")
    alone = measured(table, *model, "--classes", tmp_path / "own.yaml", "--region", "0,0,40,60")
    result = measured(table, *model, "--words", "A=a gap; a hole", "--region", "0,0,40,60", "--region", "0,0,1,1")
    (own,) = [x for x in result["comparison"]["candidates"] if (x["words"][0], x["region"]) == ("A", "0,0,40,60")]
    assert [own["choosing"], own["held_out"]] == [each["mean_class_recall"] for each in alone["by_camera"].values()]
    assert "box: [0.0, 0.0, 0.5, 1.0]" in alone["site"] and "prompts: [a gap, a hole]" in alone["site"]


def test_a_correction_helps_only_later_frames_and_other_pictures(model, tmp_path):
    """With no words, every answer is unknown until the first correction, and then that class."""
    (tmp_path / "classes.yaml").write_text("open: {prompts: []}\nshut: {prompts: []}\n")
    files = [paint(tmp_path / f"{number}.png", number) for number in range(10)]
    files[8] = shutil.copy(files[0], tmp_path / "again.png")
    options = *model, "--classes", tmp_path / "classes.yaml", "--corrections", 1
    result = measured(write_table(tmp_path / "frames.csv", [(file, "open") for file in files]), *options)
    assert [(each["made"], each["mean_class_recall"]) for each in result["corrections"]] == [(0, 0), (1, 30)]
    assert result["corrections"][1]["repeating"] == 40

    rows = [(file, "open", at / 10) for at, file in enumerate(files)]  # all within the time that a person needs
    assert (
        len(measured(write_table(tmp_path / "fast.csv", rows, ("file", "label", "time")), *options)["corrections"]) == 1
    )


def test_examples_and_unreadable_files_are_not_scored(model, table, frames, tmp_path):
    (tmp_path / "examples" / "open").mkdir(parents=True)
    shutil.copy(frames[0], tmp_path / "examples" / "open" / "copy.jpg")
    frames[3].write_bytes(b"")
    frames[4].unlink()
    result = measured(table, *model, "--examples", tmp_path / "examples")
    assert result["frames"] == len(TRUTH) - 3
    assert {each["source"] for each in result["unreadable"]} == set(map(str, frames[3:5]))
    with pytest.raises(BpreError, match="reaches past"):
        measured(table, *model, "--region", "0,0,900,900")


def test_a_camera_has_its_own_region_and_examples(model, frames, tmp_path):
    rows = [(frame, "open", "xy"[at % 2]) for at, frame in enumerate(frames)]
    table = write_table(tmp_path / "frames.csv", rows, ("file", "label", "camera"))
    paint(tmp_path / "examples" / "y" / "open" / "1.jpg", 50)
    (tmp_path / "classes.yaml").write_text("open: {prompts: []}\nshut: {prompts: []}\n")
    options = "--classes", tmp_path / "classes.yaml", "--examples", tmp_path / "examples", "--region", "y=0,0,0.5,1"
    result = measured(table, *model, *options)
    assert [each["accuracy"] for each in result["by_camera"].values()] == [0, 100]
    assert result["site"].count("box:") == 1 and result["site"].index("  y:") < result["site"].index("box:")


def test_no_cameras_examples_are_said_to_be_unused(tmp_path, caplog):
    for camera in "xy":
        paint(tmp_path / camera / "open" / "1.jpg", 50)
    asked = SimpleNamespace(routine=Routine(examples=tmp_path), method=DEFAULT_METHOD)
    assert find_examples(asked, list("xyz"), ("open", "shut")) == {camera: tmp_path / camera for camera in "xy"}
    assert not caplog.text
    assert find_examples(asked, ["x"], ("open", "shut")) == {"x": tmp_path / "x"} and "called y" in caplog.text


def test_a_regions_export_from_a_real_site_is_scored_and_its_snippet_serves(bpre, tiny_bundle, model, photos, tmp_path):
    sites = pytest.importorskip("sites", reason="needs the serve extra")
    labels = ["on/off: 50%", "fermé."]
    text = f"cameras: {{drive: {{regions: {{gate: {{box: [0, 0, 0.5, 1], classes: {json.dumps(labels)}}}}}}}}}"
    with sites.Served(tmp_path, tiny_bundle, text) as site:
        for number, file in enumerate(photos[:10]):
            site.teach(file.read_bytes(), labels[number >= 6])
        (export := tmp_path / "drive-gate.zip").write_bytes(site.api.get(f"{sites.GATE}/examples.zip").content)
    result = measured(export, *model, "--answers", tmp_path / "answers.jsonl")
    assert {name: each["frames"] for name, each in result["by_class"].items()} == dict(zip(labels, (6, 4), strict=True))
    played = [line["truth"] for line in lines_of((tmp_path / "answers.jsonl").read_text())]
    assert result["changes"] is None and sorted(played) not in (played, played[::-1])

    output = printed(export, *model, "--words", "fermé.=a wall")
    (tmp_path / "new.yaml").write_text(output[output.index("# The winner") :], encoding="utf-8")
    assert (checked := bpre("serve", tmp_path / "new.yaml", "--check")).returncode == 0, checked.stderr
    with pytest.raises(UsageError, match="Leave out --region"):
        measured(export, *model, "--region", "0,0,0.5,1")


def test_class_folders_take_the_options_of_footage(model, tmp_path):
    for number in range(6):
        paint(tmp_path / "set" / "ab"[number % 2] / f"{number}.jpg", number)
    result = measured(tmp_path / "set", *model, "--background", "b")
    assert {name: each["frames"] for name, each in result["by_class"].items()} == {"a": 3, "unknown": 3}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--classes", "open,shut"], "every label of the footage. There is no class 'leaf'"),
        (["--words", "a gap,a wall"], "which label"),
        (["--words", "opn=a gap"], "no class 'opn'"),
        (["--region", "gate=0,0,1,1"], "cameras are: camera"),
        (["--shots", 2], "Leave out --shots"),
        (["--method", "all"], "second --method"),
        (["--method", "tda", "--corrections", 2], "cannot be taught"),
        (["--state", "none.bin"], "no checkpoint"),
        (["--state", "kept.bin", "--answers", "kept.bin"], "files that are read"),
        (["--answers", "frames/1.jpg"], "files that are read"),
    ],
)
def test_wrong_options_are_refused_before_any_work(model, table, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kept.bin").write_bytes(b"")
    monkeypatch.setattr("bpre.runtime.routine.camera_of", lambda path: None)
    with pytest.raises(UsageError, match=cause):
        printed(table, *model, *options)


def test_the_report_draws_truth_and_answer_and_keeps_names_as_text(browser, model, frames, tmp_path):
    pytest.importorskip("jinja2", reason="needs the report extra")
    names = {"open": "<img src=x>", "shut": "</title><b>&amp;", "leaf": '"leaf"'}
    rows = [(frame, names[truth], "<i>gate") for frame, truth in zip(frames, TRUTH, strict=True)]
    table = write_table(tmp_path / "frames.csv", rows, ("file", "label", "camera"))
    result = measured(table, *model, "--report", tmp_path / "report.html", "--answers", tmp_path / "answers.jsonl")
    lines, page = (
        lines_of((tmp_path / "answers.jsonl").read_text()),
        browser.new_page(viewport={"width": 390, "height": 800}),
    )
    page.goto((tmp_path / "report.html").as_uri())

    def drawn(row):
        bars = page.locator(f"#timeline .{row} rect").all()
        return [bar.text_content() for bar in bars for _ in range(int(bar.get_attribute("width")))]

    assert drawn("truth") == [line["truth"] for line in lines] and drawn("answers") == [line["label"] for line in lines]
    wrong = [line for line in lines if line["truth"] != line["label"]]
    assert len(drawn("wrong")) == len(wrong) > 0
    assert max(wrong, key=lambda line: line["score"])["source"].endswith(page.get_attribute("#mistakes img", "alt"))
    assert page.inner_text("#recall") == f"{result['mean_class_recall']:.1f}%" and "<i>gate" in page.inner_text("h3")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)") and not page.locator("i").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
