"""The README's commands and the Python examples run as written, and the docs link to what exists."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bpre.runtime.model.bundle import DEFAULT_MODEL, default_folder

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


@pytest.mark.weights
def test_the_commands_and_examples_run(tmp_path, siglip_bundle, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    default_folder(DEFAULT_MODEL).parent.mkdir(parents=True)
    default_folder(DEFAULT_MODEL).symlink_to(siglip_bundle)
    (tmp_path / "export").symlink_to(ROOT / "export")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    # Installing has tests of its own, `bpre export` made the fixture, and the test command is what is running now.
    commands = [re.sub(r"(?s)^python.* && bpre export &&", "", block) for block in blocks("README.md", "sh")]
    assert "bpre serve examples/site.yaml\n" in commands  # which never ends; the server's tests run it
    ending = [command for command in commands if not command.startswith(("pytest", "bpre serve"))]
    first, *others = [run("bash", "-ec", command) for command in ending]
    answers = {Path(line["source"]).name: line["label"] for line in map(json.loads, re.findall(r"(?m)^\{.*", first))}
    shown = dict(re.findall(r"(\w+\.jpg) +\d+ +[\d:]+ +(\w+)", blocks("README.md", "text")[0]))
    assert answers == shown != {} and all(others)
    for page in ("README.md", "docs/python.md"):
        assert run(sys.executable, "-c", "\n".join(blocks(page, "python"))).startswith("cat\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def anchors(path):
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text()
