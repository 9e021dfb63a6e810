"""Both of systemd's units give their user a GPU."""

import grp
from pathlib import Path

from sites import gate_site
from units import words

from bpre.cli.service import service

GROUPS = {"video": 44, "render": 104}


def test_a_sites_unit_has_the_groups_that_a_jetson_needs(tmp_path, monkeypatch, capsys, tiny_bundle):
    monkeypatch.setattr(grp, "getgrnam", lambda name: grp.struct_group((name, "x", GROUPS[name], [])))
    (site := tmp_path / "site.yaml").write_text(gate_site())
    service(site, model=str(tiny_bundle), device="cpu")
    assert words(capsys.readouterr().out, "SupplementaryGroups") == list(GROUPS)


def test_the_unit_for_one_run_has_them_too_and_root_loads_the_driver():
    text = (Path(__file__).parents[2] / "deploy/bpre.service").read_text()
    assert words(text, "SupplementaryGroups") == list(GROUPS)
    assert words(text, "ExecStartPre")[:2] == ["-+/usr/bin/nvidia-modprobe", "-u"]
