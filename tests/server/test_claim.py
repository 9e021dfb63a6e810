"""Who has the usual prefix at a real broker, as machines and data folders come and go. No model is needed."""

import shutil
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest
from servers import wait_for

from bpre.server.mqtt import claim, connection
from bpre.server.mqtt.bridge import Bridge
from bpre.server.sitefile.plan import MqttPlan
from bpre.server.sitefile.schema import MqttSection
from bpre.server.stores.history import History


@pytest.fixture
def site(tmp_path, broker, monkeypatch):
    """Runs a data folder on a host, whose clock is `behind` in seconds. Yields its claim once it is connected."""
    monkeypatch.setattr(claim, "PATIENCE", 0.04)
    monkeypatch.setattr(claim, "GLANCE", 0.01)
    monkeypatch.setattr(connection, "TICK", 0.01)

    @contextmanager
    def run(folder, host, prefix=None, behind=0):
        (data := tmp_path / folder).mkdir(exist_ok=True)
        monkeypatch.setattr(claim, "LISTEN", 0.5 if behind else 0.04)  # it must not miss a retained claim
        monkeypatch.setattr(claim, "socket", SimpleNamespace(gethostname=lambda: host))
        clock = SimpleNamespace(time=lambda: time.time() - behind, monotonic=time.monotonic, sleep=time.sleep)
        monkeypatch.setattr(claim, "time", clock)
        plan = MqttPlan(MqttSection(host="127.0.0.1", prefix=prefix), "127.0.0.1", broker.port, None, None)
        with closing(History(data)) as history, closing(Bridge(plan, {}, history, data, print)) as bridge:
            wait_for(lambda: not bridge.connection.trouble)
            yield bridge.claim

    return run


@pytest.mark.parametrize(
    "lives",
    [
        [("data", "one"), ("data", "two")],
        [("data", "one"), ("empty", "two")],  # also a backup from before the first connection
        [("backup", "one"), ("data", "one"), ("backup", "two"), ("data", "three")],
        [("data", "one", "bpre"), ("data", "two")],
    ],
    ids=["a new container", "and a lost data folder", "and a backup each way", "and the prefix no longer named"],
)
def test_a_single_site_never_loses_its_prefix(site, lives):
    for life in lives:
        with site(*life) as own:
            assert own.prefix == "bpre"


def test_a_site_that_came_while_the_first_was_off_gives_way_when_that_is_back(site):
    with site("north", "one"):
        pass
    with site("south", "two", behind=1e9) as south:
        assert south.prefix == "bpre"
        with site("north", "three") as north:
            wait_for(lambda: south.prefix != "bpre")
            assert north.prefix == "bpre"


@pytest.mark.parametrize("hosts", [("two", "three"), ("three", "two")])
def test_a_site_that_has_moved_keeps_its_prefix_beside_its_backup(site, tmp_path, hosts):
    with site("data", "one"):
        pass
    shutil.copytree(tmp_path / "data", tmp_path / "backup")
    with site("data", hosts[0]) as own, site("backup", hosts[1]) as copy:
        wait_for(lambda: {own.prefix, copy.prefix} != {"bpre"})
        assert own.prefix == "bpre"


def test_two_containers_on_the_hosts_network_are_told_apart_by_their_volumes(site, tmp_path, monkeypatch):
    monkeypatch.setattr(type(tmp_path), "resolve", lambda path: path if path.suffix else tmp_path)
    with site("north", "host") as north, site("south", "host") as south:
        wait_for(lambda: south.prefix != "bpre")
        assert north.prefix == "bpre" and north.client_id != south.client_id
