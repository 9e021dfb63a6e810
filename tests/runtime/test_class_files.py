"""Class lists as other tools write them give the names that were meant, or a message."""

import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bpre.runtime import UsageError
from bpre.runtime.classes import ClassLists, read_classes

FROM_TOOLS = [
    (
        "data.yaml",
        "path: ../set  # root\ntrain: a\nval: b\ntest:\nnames:\n  1: red fox\n  0: cat\ndownload: |\n  x = 1\n",
    ),
    ("data.yaml", "train: ../a\nnc: 2\nnames: ['cat',\n  'red fox']\nroboflow:\n  version: 1\n"),
    ("data.yml", "---\nnames:\n- cat\n- red fox  # not grey\nnc: 2\n"),
    ("data.yaml", "train: [a, b]\nval: [c]\nnames: [cat, red fox]\n"),
    ("data.yaml", "base: &all {0: cat, 1: red fox}\nnames: *all\n"),
    ("data.txt", "train: a\nval: b\nnames:\n  0: cat\n  1: red fox\n"),
    ("c.yaml", "- cat\n- red fox\n"),
    ("c.yaml", "cat:\nred fox:\n"),
    ("c.yaml", "cat\nred fox\n"),
    ("c.yaml", "labels:\n  - name: cat\n    id: 1\n  - name: red fox\n    id: 2\n"),
    (
        "coco.json",
        '{"images": [], "categories": [{"id": 1, "name": "cat", "supercategory": "a"}, {"name": "red fox"}]}',
    ),
    ("config.json", '{"size": 2, "id2label": {"10": "red fox", "2": "cat"}, "label2id": {"cat": 2, "red fox": 10}}'),
    ("detr.json", '{"id2label": {"0": "N/A", "1": "cat", "2": "N/A", "3": "red fox"}}'),
    ("class_to_idx.json", '{"red fox": 1, "cat": 0}'),
    ("keras.json", '{"0": ["n02121620", "cat"], "1": ["n02119022", "red fox"]}'),
    ("synsets.json", '{"n02121620": "cat", "n02119022": "red fox"}'),
    ("cvat.json", '[{"name": "cat", "color": "#ff0000", "attributes": []}, {"name": "red fox", "attributes": []}]'),
    ("supervisely.json", '{"classes": [{"title": "cat", "shape": "any"}, {"title": "red fox"}], "tags": []}'),
    ("teachable.json", '{"tfjsVersion": "1.3.1", "labels": ["cat", "red fox"], "imageSize": 224}'),
    ("colours.json", '{"cat": "#ff0000", "red fox": "#00ff00"}'),
    ("python.txt", "{0: 'cat',\n 1: 'red fox'}"),
    ("python.txt", "['cat', 'red fox']"),
    ("map.pbtxt", "# name: 'x'\nitem {\n  id: 1\n  name: 'cat'\n}\nitem { id: 2 name: 'red\\040fox' }\n"),
    ("map.txt", 'item {\n name: "/m/01y"\n id: 1\n display_name: "cat"\n}\nitem {\n display_name: "red fox"\n}\n'),
    ("synset_words.txt", "n02121620 cat\nn02119022 red fox\n"),
    ("words.txt", "n02121620\tcat\nn02119022\tred fox\n"),
    ("labels.txt", "0 cat\n1 red fox\n"),
    ("labelmap.txt", "# label:color_rgb:parts:actions\ncat:0,0,0::\nred fox:128,0,0::\n"),
    ("labelmap.txt", "???\ncat\n???\nred fox\n"),
    ("labelme.txt", "__ignore__\ncat\nred fox\n"),
    ("camvid.txt", "64 128 64\tcat\n192 0 128\tred fox\n"),
    ("c.txt", "cat: 0\nred fox: 1\n"),
    ("c.txt", "0,cat\n1,red fox\n"),
    ("c.txt", "id,name\n4,cat\n9,red fox\n"),
    ("c.txt", "1. cat\n4. red fox\n"),
    ("c.txt", "cat  # ours\nred fox\n"),
    ("c.txt", '"cat",\n"red fox",\n'),
    ("c.csv", "Species,Notes\ncat,furry\nred fox,loud\n"),
    ("c.csv", "id,defect\n1,cat\n2,red fox\n"),
    ("c.csv", "3,cat\n7,red fox\n"),
    ("c.csv", "cat,0\nred fox,1\n"),
    ("c.csv", "Nummer;Tier\n3;cat\n7;red fox\n"),
    ("c.csv", "label,name\n3,cat\n7,red fox\n"),
    ("c.csv", "category,name\npet,cat\nwild,red fox\n"),
    ("c.csv", "name,r,g,b\ncat,1,2,3\nred fox,4,5,6\n"),
    ("open_images.csv", "/m/01yrx,cat\n/m/0306r,red fox\n"),
    ("open_images.csv", "LabelName,DisplayName\n/m/01yrx,cat\n/m/0306r,red fox\n"),
    ("annotations.csv", "filename,label\na.jpg,cat\nb.jpg,red fox\nc.jpg,cat\n"),
]
REFUSED = [
    ("data.yaml", "train: a\nval: b\nnc: 2\n", "lists no names"),
    ("data.yaml", "nc: 2\nnames: coco.names\n", "lists no names"),
    ("data.yaml", "nc: 3\nnames: [cat, dog]\n", "nc: 3, and lists 2"),
    ("data.yaml", "names: [cat, dog\nnc: 2\n", "not valid YAML at line 2"),
    ("data.yaml", "names: [a, b]\n---\nnames: [c, d]\n", "several YAML documents"),
    ("data.yaml", "names: &a [*a, b]\n", "alias"),
    ("data.yaml", 'names: ["\\U99999999", b]', "not valid YAML"),
    ("map.pbtxt", "item { name: '\\377' }", "not UTF-8"),
    ("train.yaml", "epochs: 10\nrate: 0.1\n", "'epochs' looks like a setting"),
    ("obj.data", "classes = 2\nnames = obj.names\n", "settings, not classes"),
    ("config.json", '{"id2label": {"0": "LABEL_0", "1": "LABEL_1"}}', "only ids"),
    ("c.json", '{"labels": ["a sticker"], "boxes": ["a carton"]}', "a class or the list"),
    ("c.json", '["\\ud800", "cat"]', "not valid"),
    ("synsets.txt", "n02121620\nn02119022\n", "only ids"),
    ("cvat.xml", "<?xml version='1.0'?>\n<labels>\n<label/>\n</labels>\n", "XML"),
    ("map.pbtxt", "item { id: 1 }\n", "label map"),
    ("c.md", "| class |\n|---|\n| cat |\n| dog |\n", "Markdown table"),
    ("c.txt", 'cat\n"fox\nowl\nbat\n', "never closed"),
    ("c.txt", "0 people\n1 person\n", "count the lines or belong"),
    ("c.txt", "cat 0\ndog 1\n", "count the lines or belong"),
    ("c.txt", "My animals\n- cat\n- dog\n", "'My animals' is unlike the others"),
    ("c.csv", "Klasse;Beschreibung\ncat;furry\ndog;loud\n", "heading or a class"),
    ("c.csv", "Tier\ncat\ndog\n", "heading or a class"),
    ("c.csv", "30,a sign that says thirty\n50,a sign that says fifty\n", "a class or an id"),
    ("c.csv", "id,Tier,Ort\n1,cat,home\n2,dog,yard\n", "which column"),
]


def written(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(folder / name)


@pytest.mark.parametrize(("name", "content"), FROM_TOOLS)
def test_lists_from_other_tools(tmp_path, name, content):
    assert read_classes(written(tmp_path, name, content)) == read_classes(["cat", "red fox"])


@pytest.mark.parametrize(("name", "content", "message"), REFUSED)
def test_what_is_unclear_is_refused(tmp_path, name, content, message):
    with pytest.raises(UsageError, match=message):
        read_classes(written(tmp_path, name, content))


@pytest.mark.parametrize(
    "names",
    [
        ("10 mph", "20 mph"),
        ("gate 1", "gate 2"),
        ("pump #1", "pump #2", "C# code"),
        ("0", "1", "2"),
        ("1.5 litres", "2.5 litres"),
        ('12" pipe', '6" pipe'),
        ("tench, Tinca tinca", "goldfish, Carassius auratus"),
        ("gate: open", "gate: closed"),
        ("N/A", "<unknown>", "3D printer"),
    ],
)
def test_names_that_look_like_syntax_stay_whole(tmp_path, names):
    assert read_classes(written(tmp_path, "c.txt", "\n".join(names))).names == names


def test_a_list_with_commas_may_wrap(tmp_path):
    assert read_classes(written(tmp_path, "c.txt", "cat, dog,\nfox, owl\n")).names == ("cat", "dog", "fox", "owl")


def test_yaml_names_stay_as_typed(tmp_path):
    names = ("on", "no", "007", "1.10", "null", "2024-01-01", "1e3")
    assert read_classes(written(tmp_path, "c.yaml", f"names: [{', '.join(names)}]")).names == names


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.yaml", "label: [a sticker on a box]\ndog: loud\n"),
        ("c.json", '[{"name": "label", "description": "a sticker on a box"}, {"name": "dog", "description": "loud"}]'),
        ("c.json", '{"label": ["a sticker on a box"], "dog": ["loud"]}'),
        ("c.csv", "label,a sticker on a box\ndog,loud\n"),
    ],
)
def test_a_described_class_may_be_called_label(tmp_path, name, content):
    classes = read_classes(written(tmp_path, name, content), ["{}"])
    assert classes.prompts == (("label", "a sticker on a box"), ("dog", "loud"))


def test_prototypes_in_yaml(tmp_path):
    classes = read_classes(written(tmp_path, "c.yaml", "cat: [1, -0.5]\ndog: [0, 2e-1]\n"))
    assert classes.prototypes == {"cat": (1, -0.5), "dog": (0, 0.2)}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", None])
@pytest.mark.parametrize(
    ("code_page", "names"),
    [
        ("cp1252", ("café", "thé")),
        ("cp1252", ("Tür offen", "Tür zu")),
        ("cp1252", ("niño", "niña")),
        ("cp1252", ("cat", "dog\u2019s bowl")),
        ("cp1252", ("zèbre", "chat")),
        ("cp1252", ("ræv", "bjørn")),
        ("cp1250", ("żółw", "łoś")),
        ("cp1251", ("кошка", "птица")),
        ("cp1253", ("γάτα", "σκύλος")),
        ("cp932", ("猫", "犬")),
        ("gbk", ("门打开", "门关闭")),
        ("cp949", ("고양이", "강아지")),
    ],
)
def test_encodings(tmp_path, code_page, names, encoding):
    assert (
        read_classes(written(tmp_path, "c.txt", "\r\n".join([*names, ""]).encode(encoding or code_page))).names == names
    )


def test_an_accent_late_in_a_long_file(tmp_path):
    content = "# a remark\n" * 30_000 + "cat\ncafé\n"
    assert read_classes(written(tmp_path, "c.txt", content)).names == ("cat", "café")


def test_several_lists_are_joined_in_order(tmp_path):
    specs = ["fox", written(tmp_path, "c.json", '{"cat": ["it purrs"]}'), "owl,bat", ["hen"]]
    classes = read_classes(ClassLists(specs), ["{}"])
    assert classes.prompts == (("fox",), ("cat", "it purrs"), ("owl",), ("bat",), ("hen",))
    with pytest.raises(UsageError, match="duplicate"):
        read_classes(ClassLists(["cat,dog", "Cat"]))


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_AS")
def test_files_past_a_limit_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)) + "names: *a12"
    files = {
        "ragged.csv": "x" + ",y" * 20_000 + "\n" + "".join(f"c{n}\n" for n in range(10_000)),
        "lines.txt": "ab\n" * 10_000_000,
        "cells.csv": ("ab," * 1000 + "\n") * 10_000,
        "words.txt": "ab " * 10_000_000,
        "blank.txt": " " * 1_000_000 + "\n" * 10_000_000,
        "words.json": json.dumps(["ab " * 10_000_000, "cat"]),
        "lists.json": "[" + "[]," * 10_000_000 + "[]]",
        "names.json": json.dumps(list(map(str, range(1_000_000)))),
        "deep.json": "[" * 500_000,
        "bomb.yaml": bomb,
        "deep.yaml": "names: " + "[" * 500_000,
        "long.yaml": "- a\n" * 250_000,
        "items.pbtxt": "item { name: 'a' }\n" * 1_000_000,
    }
    script = """
import resource, sys, time
resource.setrlimit(resource.RLIMIT_AS, (600 << 20, 600 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from bpre.runtime.classes import read_classes
from bpre.runtime.errors import UsageError
for path in sys.argv[1:]:
    start = time.process_time()
    try:
        read_classes(path)
    except UsageError as error:
        print(time.process_time() - start, error)
"""
    paths = [written(tmp_path, name, content) for name, content in files.items()]
    done = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True, check=True)
    seconds = [float(line.split()[0]) for line in done.stdout.splitlines()]
    assert len(seconds) == len(files) and max(seconds) < 5, done.stdout


@settings(max_examples=500)
@given(
    sample=st.sampled_from(FROM_TOOLS + REFUSED),
    edits=st.lists(st.tuples(st.integers(0, 90), st.integers(0, 9), st.text("a1²,;:\t\n\"'-# []{}&*\\", max_size=3))),
)
def test_any_edit_gives_classes_or_a_message(tmp_path, sample, edits):
    name, content, *_ = sample
    for start, length, new in edits:
        content = content[:start] + new + content[start + length :]
    try:
        assert all(read_classes(written(tmp_path, name, content)).names)
    except UsageError as error:
        assert str(error)
