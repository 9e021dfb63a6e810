"""`bpre backup`, and the commands of docs/upkeep.md."""

import logging
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from sites import GATE, gate_site
from units import Started

from bpre.cli.service import service
from bpre.runtime.errors import BpreError
from bpre.runtime.model.bundle import DEFAULT_MODEL
from bpre.server import backup
from bpre.server.backup import back_up
from bpre.server.sitefile.file import SiteFile
from bpre.server.sitefile.passwords import write_passwords
from bpre.server.stores.database import Database

PAGE = Path(__file__).parents[2] / "docs" / "upkeep.md"


class Machine:
    """A home folder with bpre in it. It plays systemd's part, and runs all other commands in bash."""

    def __init__(self, home, stack):
        self.home, self.units, self.site, self._stack = home, home / "units", None, stack
        self.units.mkdir(parents=True)
        self._install("bpre-env")

    def run(self, block, **names):
        variables = {"HOME": str(self.home), "XDG_DATA_HOME": "", "SUDO_USER": ""}
        for line in block.splitlines():
            if line.startswith("sudo systemctl"):
                self.systemctl(line.split()[2])
            elif " -m venv " in line:
                self._install(line.rpartition("/")[2])
            elif "/pip install" not in line:
                for old, new in {"sudo ": "", "/etc/systemd/system": self.units, **names}.items():
                    line = line.replace(old, str(new))
                command = ["bash", "-eo", "pipefail", "-c", line]
                done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
                assert done.returncode == 0, (line, done.stderr)

    def systemctl(self, verb):
        if verb in ("start", "enable"):
            self.site = self._stack.enter_context(Started(self.home, (self.units / "bpre-site.service").read_text()))
        elif verb in ("stop", "disable"):
            self._stack.close()
        else:
            assert verb == "daemon-reload"

    def _install(self, name):
        (script := self.home / name / "bin" / "bpre").parent.mkdir(parents=True)
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m bpre.cli "$@"\n')
        script.chmod(0o755)


def test_the_pages_commands_keep_a_site(tmp_path, tiny_bundle, pictures, monkeypatch):
    def facts(site):
        return site.token, site.labels(), site.get(f"{GATE}/examples")

    monkeypatch.delenv("SUDO_USER", raising=False)
    backing_up, upgrade, rollback, leave, arrive = re.findall(r"(?ms)^```sh\n(.*?)^```", PAGE.read_text())
    with ExitStack() as stack:
        old, new = Machine(tmp_path / "old", stack), Machine(tmp_path / "new", stack)
        (models := old.home / ".local/share/bpre/models").mkdir(parents=True)
        (file := old.home / "site" / "site.yaml").parent.mkdir()
        file.write_text(gate_site(top=f"http: {{port: 0}}\ndevice: cpu\nmodel: {DEFAULT_MODEL}"))
        (models / DEFAULT_MODEL).symlink_to(tiny_bundle)
        service(file, old.units / "bpre-site.service", model=str(tiny_bundle))
        old.systemctl("start")
        old.site.teach_gate(pictures)
        for label in ("open", "closed", "open"):
            old.site.post(pictures[label])
            old.site.wait_for_state(label=label)
        before = facts(old.site)
        assert before[1][-2:] == ["closed", "open"]

        old.run(backing_up)
        (taken,) = (old.home / "backups").iterdir()
        assert count(taken / "bpre-data/examples.sqlite", "examples") == 2
        assert count(taken / "bpre-data/history.sqlite", "events") == len(before[1])

        old.run(upgrade)
        assert facts(old.site) == before and old.site.command[-2:] == ["--device", "cpu"]
        old.site.teach(pictures["other"], "open")
        old.run(rollback)
        assert facts(old.site) == before
        assert [count(path, "examples") for path in file.parent.glob("bpre-data.*/examples.sqlite")] == [3]

        old.run(leave, MODEL=tiny_bundle, **{"ssh NEW-MACHINE": f"env -C {new.home}"})
        shutil.rmtree(old.home)
        new.run(arrive)
        assert facts(new.site) == before and list(new.site.data.glob("checkpoints/*.safetensors"))
        new.site.post(pictures["closed"])
        new.site.wait_for_state(label="closed")


def count(path, table):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site" / "bpre-data").mkdir(parents=True)
    (path := tmp_path / "site" / "site.yaml").write_text(gate_site())
    return path


def test_what_lies_outside_comes_along_and_all_is_private(site, tmp_path, monkeypatch, caplog):
    for name, text in {"a/names.txt": "cat\ndog", "b/names.txt": "up\ndown", "site/in/names.txt": "hot\ncold"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    (data := tmp_path / "a" / "data").mkdir()
    write_passwords(data, {"STORED": "hunter2"})
    site.write_text(f"""# the yard
data: {data}
mqtt: {{host: 127.0.0.1, username: "${{UNSET}}", password: "${{STORED}}", ca: gone.pem}}
cameras:
  drive:
    regions:
      one: &shared
        classes: ../a/names.txt
      same: *shared
      two: {{classes: {tmp_path}/b/names.txt}}
      three: {{classes: in/names.txt}}
""")
    monkeypatch.setattr(logging.getLogger("bpre"), "propagate", True)  # a command run in this process turns it off
    caplog.set_level("INFO", "bpre")
    back_up(site, copy := tmp_path / "copy")
    assert "the variables UNSET." in caplog.text and "gone.pem is missing" in caplog.text
    assert not [path for path in (copy, *copy.rglob("*")) if path.stat().st_mode & 0o077]
    for name in ("a", "b", "site"):
        shutil.rmtree(tmp_path / name)
    monkeypatch.setenv("UNSET", "bpre")
    file = SiteFile(copy.rename(tmp_path / "elsewhere") / "site.yaml")
    edition = file.load(file.read().replace(b", ca: gone.pem", b""))
    names = [region.classes.names[0] for region in edition.plan.cameras["drive"].regions.values()]
    assert names == ["cat", "cat", "up", "hot"] and edition.plan.mqtt.login == ("bpre", "hunter2")
    assert edition.stored.startswith(b"# the yard")


def test_databases_in_use_are_copied_whole(site, tmp_path):
    data, stop = site.with_name("bpre-data"), threading.Event()

    def write():
        while not stop.wait(0.002):
            with history.transaction() as connection:
                connection.execute("INSERT INTO a VALUES (randomblob(9000))")
                connection.execute("INSERT INTO b VALUES (1)")

    with (
        closing(Database(data / "history.sqlite", "CREATE TABLE a (x); CREATE TABLE b (x)")) as history,
        closing(sqlite3.connect(data / "inbox.ledger")) as ledger,
    ):
        ledger.executescript("PRAGMA journal_mode = WAL; CREATE TABLE a (x); INSERT INTO a VALUES (1)")
        (writer := threading.Thread(target=write)).start()
        try:
            for number in range(4):
                acknowledged = history.rows("SELECT count(*) FROM a")[0][0]
                back_up(site, tmp_path / str(number))
                copy = tmp_path / str(number) / "bpre-data"
                assert sorted(path.name for path in copy.iterdir()) == ["checkpoints", "history.sqlite", "inbox.ledger"]
                assert count(copy / "history.sqlite", "a") == count(copy / "history.sqlite", "b") >= acknowledged
                assert count(copy / "inbox.ledger", "a") == 1  # which is only in the log so far
        finally:
            stop.set()
            writer.join()


@pytest.mark.parametrize("fault", ["is there already", "no data folder", "is damaged", "edited meanwhile", "line 1"])
def test_a_refusal_leaves_nothing_behind(site, tmp_path, monkeypatch, fault):
    data, target = site.with_name("bpre-data"), tmp_path / "copy"
    {
        "is there already": target.mkdir,
        "no data folder": data.rmdir,
        "is damaged": lambda: (data / "examples.sqlite").write_bytes(b"no database" * 100),
        "edited meanwhile": lambda: monkeypatch.setattr(backup, "copy_data", lambda *_: site.write_text("cameras:")),
        "line 1": lambda: site.write_text("camras:"),
    }[fault]()
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(BpreError, match=fault):
        back_up(site, target)
    assert sorted(tmp_path.rglob("*")) == before
