"""Changes, the split and the snippet, on answers that are written by hand. A letter is a frame."""

import math
from array import array
from dataclasses import astuple
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from bpre.cli.footage.candidates import Aim, Candidate, Words
from bpre.cli.footage.changes import count_changes
from bpre.cli.footage.comparison import compare
from bpre.cli.footage.snippet import site_snippet
from bpre.cli.footage.split import split_frames
from bpre.cli.footage.tracks import NONE, AnswerTrack, Timeline
from bpre.runtime.classes import read_classes
from bpre.runtime.errors import UsageError
from bpre.runtime.imaging.framing import Framing
from bpre.runtime.learning.method import DEFAULT_METHOD
from bpre.runtime.routine import Routine


def numbers(letters):
    return array("h", ["abc".find(letter) for letter in letters if letter != "|"])


def timeline_of(letters, period=math.nan):
    """A dot has no label, and | begins another camera."""
    timeline = Timeline()
    for camera, own in enumerate(letters.split("|")):
        frames = [timeline.add(truth, at * period, 0, not at) for at, truth in enumerate(numbers(own))]
        timeline.cameras[str(camera)] = slice(frames[0], frames[-1] + 1)
    return timeline


@pytest.mark.parametrize(
    ("truth", "held", "expected"),  # true, missed, false, median and longest delay
    [
        ("aaaabbbbaaaa", "aaaabbbbaaaa", (2, 0, 0, 0, 0)),
        ("aaaabbbbaaaa", "aaaaabbbbbba", (2, 0, 0, 2, 3)),
        ("aaaabbbbaaaa", "aaaaaaaaaaaa", (2, 2, 0, None, None)),
        ("aaaaaabbbbbb", "bbbbbbbbbbbb", (1, 1, 0, None, None)),
        ("aaaaaabbbbbb", "abbbbbbbbbbb", (1, 1, 1, None, None)),
        ("aaaaaabbbbbb", "aaaaabbbbbbb", (1, 0, 0, 0, 0)),
        ("aaaaaabbbbbb", "abaaaabbabbb", (1, 0, 4, 0, 0)),
        ("aaaabbaaaaaa", "aaaaaaabbaaa", (2, 1, 1, 3, 3)),
        ("aaaa....bbbb", "..aacacbbbbb", (1, 0, 0, 0, 0)),
        ("aaaaaa|bbbbbb", "aaaaaa|bbbbbb", (0, 0, 0, None, None)),
    ],
)
def test_changes_are_caught_missed_or_false(truth, held, expected):
    track, counted = AnswerTrack(held=numbers(held)), np.asarray(numbers(truth)) != NONE
    assert astuple(count_changes(timeline_of(truth), track, counted)) == (*expected, "frames")
    timed = count_changes(timeline_of(truth, period=60), track, counted)
    assert (timed.longest_delay, timed.delay_unit) == (expected[-1] and 60 * expected[-1], "seconds")


@pytest.mark.parametrize(
    ("truth", "by", "parts"),  # 1 chooses, and 2 is held out
    [
        ("aab|abb|ba", "camera", "11122211"),
        ("aaaa|bbbb", "time", "11221122"),
        ("aaabbbaaaaabb", "time", "1111112222222"),
        ("a" * 20 + ".bb", "time", "1" * 9 + "00" + "2" * 9 + "012"),
    ],
)
def test_the_split_keeps_neighbours_together(truth, by, parts):
    split = split_frames(timeline_of(truth), np.asarray(numbers(truth)) != NONE)
    assert (split.by, "".join(map(str, split.choosing + 2 * split.held_out))) == (by, parts)


def test_one_frame_of_a_class_cannot_both_choose_and_score():
    with pytest.raises(UsageError, match="too few"):
        split_frames(timeline_of("aaaab"), np.ones(5, bool))


def test_the_held_out_frames_have_no_say_in_the_winner():
    answers = {"best overall": "aaab|aabb", "best where it is chosen": "aabb|bbaa"}
    player = SimpleNamespace(
        play=lambda lanes: (timeline_of("aabb|aabb"), [AnswerTrack(numbers(answers[each.words])) for each, _ in lanes])
    )
    standings = compare(player, [Candidate("model", None, words) for words in answers]).standings
    found = [(each.candidate.words, each.choosing, each.held_out) for each in standings]
    assert found == [("best where it is chosen", 100, 0), ("best overall", 75, 100)]


AWKWARD = ["no", "007", "null", "~", "<<", "a: b", "#1", "*x", "&y", "!z", "[", "it's", '"', "${HOME}", "=", "猫", "-"]
NAMES = st.sampled_from(AWKWARD) | st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]), min_size=1, max_size=9)


@given(st.lists(NAMES, min_size=3, max_size=5), st.none() | NAMES, st.text(min_size=1, max_size=80))
@example(AWKWARD, None, "$a/b")
@example(AWKWARD, "yes: \x1b[31m", "<<")
def test_the_snippet_loads_as_a_site_file_and_says_what_won(tmp_path_factory, names, words, camera):
    files = pytest.importorskip("bpre.server.sitefile.file", reason="needs the serve extra")
    try:
        spec = dict.fromkeys(names) | ((words and {names[0]: {"prompts": [words]}, names[1]: [f"{words}."]}) or {})
        classes = read_classes(spec, ["{}: #1"] if words else None)
    except UsageError:
        assume(names is AWKWARD)
        raise
    asked = SimpleNamespace(
        background=[classes.names[-1]], min_score=0.25, freeze=True, detect_blank=False,
        routine=Routine(every_frame=True), settings={}, method=DEFAULT_METHOD, precision="int8",
    )  # fmt: skip
    framings = {camera: Framing((80, 0, 240, 120), "pad", (320, 240)), "other": Framing(None, "stretch", (320, 240))}
    snippet = site_snippet(Candidate("vit-b16", Aim("", None, {}), Words("", classes)), asked, framings)
    assert snippet.replace("\n", "").isprintable()

    site = files.SiteFile(tmp_path_factory.getbasetemp() / "site.yaml").load(snippet.encode()).plan
    first, second = (each.regions["main"] for each in site.cameras.values())
    assert (first.framing, second.framing) == (Framing((0.25, 0, 0.75, 0.5), "pad"), Framing(None, "stretch"))
    for region in (first, second):
        assert (region.classes.names, region.classes.prompts) == (classes.names, classes.prompts)
        policy = region.policy
        assert (policy.background, policy.min_score, policy.detect_blank) == (classes.names[-1:], 0.25, False)
        assert region.freeze and region.every_frame
