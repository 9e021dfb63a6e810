"""Sites whose cameras and regions have the same names, at one real broker, with default settings."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import wait_for
from sites import GATE, Served, Subscriber, gate_site

YARD = "  yard: {regions: {bin: {classes: [a, b]}}}\n"


@pytest.fixture
def listening(broker):
    with Subscriber(broker) as listening:
        yield listening


@pytest.fixture
def site(tmp_path, tiny_bundle, broker):
    def make(name, keys="", more=""):
        (tmp_path / name).mkdir(exist_ok=True)
        text = gate_site(top=f"mqtt: {{host: 127.0.0.1, port: {broker.port}, {keys}}}") + more
        return Served(tmp_path / name, tiny_bundle, text)

    return make


def prefix_of(site):
    """Once it is connected."""
    return wait_for(lambda: "mqtt" not in (reply := site.get("/api/site"))["troubles"] and reply["mqtt_prefix"])


def show(site, pictures, label):
    site.teach_gate(pictures)
    site.post(pictures[label])


def devices(listening):
    found = [json.loads(each) for topic, each in listening.latest.items() if topic.startswith("homeassistant/device")]
    return {each["device"]["name"]: each for each in found}


def test_the_first_keeps_the_usual_topics_and_a_later_one_never_touches_them(site, broker, listening, pictures):
    with site("north") as north:
        show(north, pictures, "open")
        assert prefix_of(north) == "bpre"
        listening.wait_for("bpre/status", "online")
        listening.wait_for("bpre/drive/availability", "online")
        listening.wait_for("bpre/drive/gate/state", "open")
        norths, heard = set(listening.latest) - {"bpre/claim"}, len(listening.messages)
        with site("south") as south:
            show(south, pictures, "closed")
            own = prefix_of(south)
            listening.wait_for(f"{own}/drive/gate/state", "closed")
            assert not [topic for topic, _, _ in listening.messages[heard:] if topic in norths]

            assert prefix_of(north) == "bpre"
            told = devices(listening)
            assert set(told) == {"drive", f"drive ({own.removeprefix('bpre/')})"}
            assert (
                len({key for each in told.values() for key in [*each["components"], *each["device"]["identifiers"]]})
                == 10
            )
            listening.publish(f"{own}/drive/gate/undo", "PRESS")
            wait_for(lambda: len(south.get(f"{GATE}/examples")) == 1)

            heard = len(listening.messages)
            south.call("DELETE", "/api/cameras/drive")
            wait_for(lambda: set(devices(listening)) == {"drive"})
            south.stop(signal.SIGKILL)
            listening.wait_for(f"{own}/status", "offline")
            assert not [topic for topic, _, _ in listening.messages[heard:] if topic in norths]
            assert len(north.get(f"{GATE}/examples")) == 2 and "Trying again" not in north.log + south.log

            north.stop()
            broker.stop()  # it loses every claim, and the later site is back first
            broker.start()
            assert (prefix_of(south.start()), prefix_of(north.start())) == (own, "bpre")

            north.stop()
            shutil.rmtree(north.data)
            assert prefix_of(north.start()) == "bpre"


@pytest.mark.slow
def test_sites_that_connect_together_part(site, broker, pictures):
    broker.stop()
    with ThreadPoolExecutor() as pool:
        sites = list(pool.map(lambda name: site(name).start(), ("north", "south", "east")))
    try:
        broker.start()
        wait_for(lambda: len(prefixes := set(map(prefix_of, sites))) == 3 and "bpre" in prefixes)
    finally:
        assert [each.stop() for each in sites] == [0] * 3


def test_a_site_that_is_moved_keeps_its_prefix_and_a_copy_beside_it_gives_way(site, listening, pictures, tmp_path):
    with site("north") as north:
        show(north, pictures, "open")
        assert prefix_of(north) == "bpre"
        north.stop()
        shutil.copytree(north.folder, tmp_path / "copy")
        with site("copy", more=YARD) as copy:
            copy.post(pictures["closed"])
            copy.post(pictures["closed"], "yard")
            assert prefix_of(copy) == "bpre"
            listening.wait_for("bpre/yard/availability", "online")
            north.start()
            own = wait_for(lambda: (prefix := prefix_of(copy)) != "bpre" and prefix)
            wanted = {f"{own}/drive/gate/state": b"closed", "bpre/drive/gate/state": b"open", "bpre/status": b"online"}
            wanted |= {"bpre/drive/availability": b"online", "bpre/yard/availability": b"offline"}
            wait_for(lambda: listening.latest.items() >= wanted.items())
            assert prefix_of(north) == "bpre" and not [
                each for each in listening.messages if not each[1] and "config" in each[0]
            ]


def test_a_prefix_that_is_named_twice_is_told_of_and_mending_it_costs_the_other_site_nothing(site, listening, pictures):
    with site("north", "prefix: farm") as north, site("south", "prefix: farm") as south:
        show(north, pictures, "open")
        show(south, pictures, "closed")
        wait_for(lambda: "Give each site its own" in north.log)
        for junk in ("{", '{"since": "now"}', "[" * 100_000):
            listening.publish("farm/claim", junk)
        south.edit("prefix: farm", "prefix: barn")
        listening.wait_for("barn/status", "online")
        wanted = {"farm/drive/gate/state": b"open", "farm/status": b"online", "barn/drive/gate/state": b"closed"}
        wait_for(lambda: listening.latest.items() >= wanted.items() and "farm/claim" in listening.latest)
        assert set(devices(listening)) == {"drive (farm)", "drive (barn)"}
