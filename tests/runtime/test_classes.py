import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpre.runtime import BpreError, UsageError
from bpre.runtime.classes import ENSEMBLE, class_key, read_classes
from bpre.runtime.classes.naming import MAX_CLASSES

NAMES = ("gate open", "gate closed", "café")


def written(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(folder / name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.txt", "gate open\ngate closed\ncafé"),
        ("c.txt", "\ufeffgate open\r\ngate closed\r\ncafé\r\n\r\n"),
        ("c.txt", "gate open\rgate closed\rcafé\r"),
        ("c.txt", "gate open\r\ngate closed\r\ncafé\r\n".encode("utf-16")),
        ("c.txt", "gate open\r\ngate closed\r\ncafé\r\n".encode("cp1252")),
        ("c.txt", "# the gate\n\n  gate\xa0open \t\n\ngate  closed,\ncafe\u0301\u200b\n"),
        ("c.txt", "gate open, gate closed, café\n"),
        ("c.txt", "Classes:\n- gate open\n- gate closed\n- café\n"),
        ("c.txt", "1. gate open\n2. gate closed\n3. café\n"),
        ("c.txt", "0\tgate open\n1\tgate closed\n2\tcafé\n"),
        ("c.txt", "```text\ngate open\ngate closed\ncafé\n```\n"),
        ("c.yaml", "names:\n  0: gate open\n  1: gate closed\n  2: café\n"),
        ("c.csv", "gate open,gate closed,café\r\n"),
        ("c.csv", "gate open;gate closed;café\r\n"),
        ("c.csv", 'label\n"gate open"\n"gate closed"\n"café"\n'),
        ("c.csv", "gate open,,\n,,\ngate closed,,\ncafé,,\n"),
        ("c.csv", ",class\n0,gate open\n1,gate closed\n2,café\n"),
        ("c.csv", "label,name\n0,gate open\n1,gate closed\n2,café\n"),
        ("c.csv", "sep=;\nGate camera;;\n;;\nID;Class name;Owner\n7;gate open;x\n9;gate closed;y\n4;café;z\n"),
        ("c.json", '["gate open", "gate closed", "caf\\u00e9"]'),
        ("c.json", '\ufeff{"classes": ["gate open", "gate closed", "café"]}'),
        ("c.json", '{"0": "gate open", "1": "gate closed", "2": "café"}'),
    ],
)
def test_files_as_people_save_them_give_the_same_classes(tmp_path, name, content):
    assert read_classes(written(tmp_path, name, content)) == read_classes(NAMES)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.json", '{"cat": ["small, furry", "it purrs"], "dog": "it barks"}'),
        ("c.csv", 'class,description\ncat,"small, furry"\ncat,it purrs\ndog,it barks\n'),
        ("c.csv", "cat;small, furry;it purrs\ndog;it barks;\n"),
        ("c.tsv", "cat\tsmall, furry\tit purrs\ndog\tit barks\n"),
    ],
)
def test_descriptions_follow_the_templates(tmp_path, name, content):
    classes = read_classes(written(tmp_path, name, content), templates=["a {}"])
    assert classes.prompts == (("a cat", "small, furry", "it purrs"), ("a dog", "it barks"))


def test_names_keep_their_commas_braces_and_underscores(tmp_path):
    expected = ("tench, a fish", "{a}_b")
    assert read_classes('"tench, a fish", {a}_b').names == expected
    classes = read_classes(written(tmp_path, "c.txt", "tench, a fish\n{a}_b\n"))
    assert classes.names == expected
    assert classes.prompts[1] == tuple(template.replace("{}", "{a} b") for template in ENSEMBLE)


def test_separate_descriptions_match_names_loosely_and_may_cover_more():
    classes = read_classes("Sea_lake,forest", ["{}"], {"sea lake": ["blue"], "Forest": ["green"], "town": ["grey"]})
    assert classes.prompts == (("Sea lake", "blue"), ("forest", "green"))


def test_background_names_join_the_classes_once():
    assert read_classes(["fox", "Grass"], background=["grass", "night"]).names == ("fox", "Grass", "night")
    assert read_classes("fox", background=["grass"]).names == ("fox", "grass")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cat"], "at least two"),
        ([""], "at least two"),
        (["cat,Cat"], "'Cat' is a duplicate of 'cat'"),
        (["a b,a_b"], "duplicate"),
        (["cat,,dog"], "Class 2 has an empty name"),
        ([["cat", 3]], "must be text"),
        (["missing.txt"], "missing.txt: No such file"),
        (["some/folder/classes"], "No such file"),
        (["a,b", ["a photo"]], "has no {}"),
        (["a,b", None, {"c": ["x"]}], "cover none"),
        ([{"a": ["x " * 2000], "b": []}], "too long"),
        ([{"a": [0.0, 0.0], "b": [1.0, 0.0]}], "zero or not finite"),
        ([{"a": [float("nan"), 1.0], "b": [1.0, 0.0]}], "zero or not finite"),
        ([{"a": [["b"]], "c": []}], "list of sentences"),
        ([{"a": {"b": 1}, "c": []}], "has the key 'b'"),
        ([map(str, range(MAX_CLASSES + 1))], "limit is 5,000"),
        ([map(str, range(4000)), ["{}"] * 50], "limit is 150,000"),
    ],
)
def test_bad_classes_get_the_cause(arguments, message):
    with pytest.raises(BpreError, match=message):
        read_classes(*arguments)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.txt", "label\nno label\ntorn\n", "heading or a class"),
        ("c.txt", "1 person\n2 people\n", "count the lines or belong"),
        ("c.csv", "break\nclass\nexam\nlunch\n", "heading or a class"),
        ("c.txt", "", "at least two"),
        ("c.json", '{"a": [], "a": []}', "duplicate"),
        ("c.json", '["a",\n "b",]', "line 2"),
        ("c.json", '[{"size": "a"}]', "must be"),
        ("c.xlsx", b"PK\x03\x04\x00\x00", "not plain text"),
        ("c.csv", 'cat,"small\ndog,big\n', "unexpected end"),
        ("c.txt", b"a\n" * (17 << 20), "limit"),
    ],
    ids=lambda value: repr(value[:12]),
)
def test_ambiguous_or_broken_files_get_the_cause(tmp_path, name, content, message):
    with pytest.raises(UsageError, match=message):
        read_classes(written(tmp_path, name, content))


@given(st.lists(st.text(min_size=1).filter(class_key), min_size=2, max_size=6, unique_by=class_key))
def test_a_json_list_carries_any_names(tmp_path, names):
    assert read_classes(written(tmp_path, "c.json", json.dumps(names))) == read_classes(names)


@given(
    st.binary(max_size=40) | st.text('ab1.,;:\t\n"-# [{', max_size=30).map(str.encode), st.sampled_from(["txt", "csv"])
)
def test_any_file_gives_classes_or_a_message(tmp_path, content, suffix):
    try:
        classes = read_classes(written(tmp_path, f"c.{suffix}", content))
    except UsageError as error:
        assert str(error)
    else:
        assert len(set(classes.names)) >= 2 and all(classes.names)


def test_cupl_files_are_class_files(tmp_path):
    sentences = {
        "Annual Crop Land": ["\n\nIt shows fields in rows.", " Green, or brown."],
        "River": ["A winding line.", ""],
    }
    classes = read_classes(written(tmp_path, "CuPL_prompts.json", json.dumps(sentences, indent=4)))
    assert classes.names == tuple(sentences)
    assert [prompts[len(ENSEMBLE) :] for prompts in classes.prompts] == [
        ("It shows fields in rows.", "Green, or brown."),
        ("A winding line.",),
    ]
