"""Whatever a file or an option holds, it is either usable or refused with a message of ours."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from bpre.cli.evaluation.layouts import list_images
from bpre.cli.options import parse_region, parse_settings
from bpre.runtime import BpreError, Classifier, Framing
from bpre.runtime.learning import checkpoint_format
from bpre.runtime.learning.checkpoint import StoredTensor
from bpre.runtime.model.bundle import MANIFEST, Bundle

NAMES = ["cat", "rocket", "café"]
ATOMS = st.none() | st.booleans() | st.integers(-2, 10**20) | st.floats() | st.text(max_size=4)
VALUES = ATOMS | st.lists(ATOMS, max_size=4) | st.dictionaries(st.text(max_size=2), ATOMS, max_size=2)


def mutated(data, value):
    """The JSON `value` with one part replaced or left out."""
    if not (isinstance(value, dict | list) and value and data.draw(st.integers(0, 5))):
        return data.draw(VALUES)
    copy = value.copy()
    key = data.draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    if data.draw(st.integers(0, 7)):
        copy[key] = mutated(data, copy[key])
    else:
        del copy[key]
    return copy


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("parsers")


@pytest.fixture(scope="module")
def classifier(tiny_bundle):
    return Classifier(tiny_bundle, NAMES, method="bpre", framing=Framing((0, 0, 90, 90)))


@pytest.fixture(scope="module")
def checkpoints(classifier, photos, folder):
    """The format, `about` and tensors of a checkpoint of each format."""
    classifier.teach(photos[0], "cat")
    classifier.save(folder / "new")
    files = {1: Path(__file__).with_name("checkpoints") / "format-1.bpre.safetensors", 2: folder / "new"}
    abouts = {version: json.loads(checkpoint_format.read_metadata(file)["about"]) for version, file in files.items()}
    weights = {"weights": classifier.model.bundle.weights}
    return [(version, abouts[version] | weights, safetensors.numpy.load_file(files[version])) for version in files]


@given(data=st.data())
def test_a_checkpoint_that_another_program_has_edited_and_resealed(classifier, checkpoints, photos, folder, data):
    version, about, arrays = data.draw(st.sampled_from(checkpoints))
    if data.draw(st.integers(0, 4)):
        about = mutated(data, about)
    else:
        name = data.draw(st.sampled_from(sorted(arrays)))
        other = data.draw(st.sampled_from([None, *sorted(arrays)]))
        arrays = {key: arrays[other if key == name else key] for key in arrays if other or key != name}
    tensors = {name: StoredTensor(each.dtype.name, each.shape, each.tobytes()) for name, each in arrays.items()}
    seal = checkpoint_format._checksum(version, text := json.dumps(about), tensors)
    safetensors.numpy.save_file(
        arrays, folder / "state", {"bpre_checkpoint": str(version), "about": text, "sha256": seal}
    )
    with suppress(BpreError):
        classifier.load(folder / "state")
        classifier.teach(photos[1], "rocket")
        classifier.teach(photos[1], "cat")
        assert classifier.classify(photos[2]).label in NAMES
        classifier.save(folder / "state")


@pytest.fixture(scope="module")
def bundle_copy(tiny_bundle, folder):
    return shutil.copytree(tiny_bundle, folder / "bundle")


@given(data=st.data())
def test_a_manifest_that_has_been_edited(tiny_bundle, bundle_copy, photos, data):
    (bundle_copy / MANIFEST).write_text(json.dumps(mutated(data, json.loads((tiny_bundle / MANIFEST).read_text()))))
    with suppress(BpreError):
        Bundle.open(bundle_copy)
        assert Classifier(bundle_copy, NAMES, method="zero-shot").classify(photos[0]).label in NAMES


@given(data=st.data())
def test_a_split_file_that_has_been_edited(photos, folder, data):
    rows = [[photo.name, number % 2, NAMES[number % 2]] for number, photo in enumerate(photos[:4])]
    (folder / "split.json").write_text(json.dumps(mutated(data, {"test": rows})))
    with suppress(BpreError):
        listing = list_images(folder / "split.json", None, photos[0].parent)
        assert len(listing.files) == len(listing.labels) and set(listing.labels) <= set(range(len(listing.names)))


@given(
    st.lists(st.text("0159.-e_ nif", max_size=5) | st.floats().map(str), min_size=3, max_size=5), st.integers(1, 999)
)
def test_a_region_or_setting_as_typed(numbers, side):
    with suppress(BpreError):
        assert isinstance(parse_settings([f"a={numbers[0]}"])["a"], float)
    with suppress(BpreError):
        left, top, right, bottom = Framing(parse_region(",".join(numbers))).box(side, 480)
        assert 0 <= left < right <= side and 0 <= top < bottom <= 480
