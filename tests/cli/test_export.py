import json
import os

import pytest

from bpre.runtime.model.bundle import Bundle


@pytest.mark.parametrize("option", ["--backbone", "--precision"])
def test_an_unknown_choice_lists_the_known_ones(bpre, option):
    result = bpre("export", option, "huge")
    assert (result.returncode, result.stdout) == (2, "")
    assert "Choose one of" in result.stderr


@pytest.mark.weights
def test_with_no_network_and_no_weights_it_names_the_way_out(bpre, tmp_path):
    offline = {**os.environ, "HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    result = bpre("export", "--out", tmp_path / "out", env=offline)
    assert result.returncode == 1
    assert "weights of siglip2-b16" in result.stderr and "--weights" in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.weights
def test_export_then_run_by_the_backbones_name(bpre, photos, tmp_path):
    home = {**os.environ, "XDG_DATA_HOME": str(tmp_path)}
    result = bpre("export", "--backbone", "rn50", "--precision", "fp32", env=home)
    assert result.returncode == 0, result.stderr
    assert [variant.precision for variant in Bundle.open(result.stdout.strip()).graphs] == ["fp32", "fp32"]
    cat = photos[0].with_name("cat.jpg")
    answer = bpre("run", cat, "--model", "rn50", "--classes", "dog,cat,rocket", env=home)
    assert json.loads(answer.stdout)["label"] == "cat"
