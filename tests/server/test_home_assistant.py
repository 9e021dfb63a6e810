"""Discovery, states and corrections in a real Home Assistant, through a real broker.

$BPRE_TEST_HOME_ASSISTANT names an interpreter that has `REQUIREMENTS`. Without it, they are installed into
pytest's cache.
"""

import base64
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import pytest
from filelock import FileLock
from media import photo
from servers import FakeCamera, jpeg, wait_for
from sites import GATE, GATE_CLASSES, Served, Subscriber, gate_site, path_of

pytestmark = pytest.mark.slow

REQUIREMENTS = ("homeassistant==2026.12.4", "paho-mqtt==2.1.0", "aiohasupervisor==0.11.0")
PROGRAM = Path(__file__).parents[1] / "home_assistant.py"
BROKER_IS_AWAY = re.compile(r"mqtt\.client: .*(Disconnected from|Error returned from|re-?connect)", re.IGNORECASE)
BIRTH = "homeassistant/status"
ROLES = ("", " picture", " correction", " undo correction")


@pytest.fixture(scope="session")
def interpreter(request):
    if given := os.environ.get("BPRE_TEST_HOME_ASSISTANT"):
        return given
    if sys.version_info < (3, 14, 2):
        pytest.skip(
            "Home Assistant needs Python 3.14.2; or set $BPRE_TEST_HOME_ASSISTANT to an interpreter that has it"
        )
    folder = request.config.cache.mkdir("home-assistant") / f"{REQUIREMENTS[0]}-{sys.implementation.cache_tag}"
    python, done = folder / "bin" / "python", folder / "installed"
    with FileLock(f"{folder}.lock"):
        if not done.exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            subprocess.run([python, "-I", "-m", "pip", "install", "-q", "--no-compile", *REQUIREMENTS], check=True)
            done.touch()
    return python


class HomeAssistant:
    """It keeps its devices and entities over a restart. On leaving, it must have had nothing to complain of."""

    def __init__(self, interpreter, folder, broker):
        self._command, self._log = [interpreter, "-I", PROGRAM, folder, str(broker.port)], folder / "log"
        folder.mkdir()
        (folder / "configuration.yaml").touch()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop()
        print(log := self._log.read_text())
        assert exception[0] or not [line for line in log.splitlines() if not BROKER_IS_AWAY.search(line)]

    def start(self):
        with self._log.open("a") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self._process = subprocess.Popen(self._command, text=True, **pipes)
        return self

    def stop(self):
        try:
            self._process.communicate(timeout=60)
        finally:
            self._process.kill()

    def ask(self, *request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        assert line, self._log.read_text()
        return json.loads(line)

    def entity(self, name, camera="drive"):
        return wait_for(lambda: self.ask("devices").get(camera, {}).get(name))

    def wait_for(self, name="gate", camera="drive", **wanted):
        with suppress(AssertionError):  # the one below says what it has instead
            wait_for(lambda: self.entity(name, camera).items() >= wanted.items(), 40)
        entity = self.entity(name, camera)
        assert entity.items() >= wanted.items()
        return entity

    def wait_for_regions(self, regions):
        """Each camera's, and nothing else."""
        wanted = {camera: {name + role for name in names for role in ROLES} for camera, names in regions.items()}
        wait_for(lambda: {camera: set(entities) for camera, entities in self.ask("devices").items()} == wanted)

    def choose(self, option, region="gate", camera="drive"):
        select = self.entity(f"{region} correction", camera)
        self.ask("call", "select.select_option", {"entity_id": select["id"], "option": option})

    def picture(self):
        return base64.b64decode(self.ask("picture", self.entity("gate picture")["id"]))


@pytest.fixture
def mqtt(broker):
    return f"mqtt: {{host: 127.0.0.1, port: {broker.port}}}"


@pytest.fixture
def home(interpreter, tmp_path, broker):
    return HomeAssistant(interpreter, tmp_path / "home", broker)


def test_a_sensor_follows_its_region_whatever_the_names(served, home, mqtt, photos, pictures):
    labels = ["on", "007", "None", "unavailable", 'it\'s "so" \\', "{{ 1 }}", "{% x", "Tür 🚪", "1.50", "[1]", "true"]
    shown = {label: f"{label} (class)" if label in ("None", "unavailable") else label for label in labels}
    images = {label: jpeg(photo(path)) for label, path in zip(labels, photos, strict=False)}
    assert len(images) == len(labels)
    regions = {"{{ 2 }} 'Tür'": {"classes": {label: {"prompts": []} for label in labels}}}
    (name,), camera = regions, "Küche 厨房"
    text = gate_site(top=mqtt) + f"  {camera}: {json.dumps({'regions': regions}, ensure_ascii=False)}\n"
    with home, served(text) as site:
        home.wait_for_regions({"drive": ["gate"], camera: [name]})
        home.wait_for(name, camera, state="unavailable", options=list(shown.values()))
        for label, image in images.items():
            site.teach(image, label, path_of(camera, name))
        for label, image in images.items():
            (state,) = site.post(image, camera)
            home.wait_for(name, camera, state=shown[label], label=label, since=state["since"])
            home.wait_for(f"{name} correction", camera, state=shown[label])
        site.post(pictures["black"], camera)
        home.wait_for(name, camera, state="unknown", blank=True)
        home.wait_for(f"{name} correction", camera, state="unknown")
        site.post(pictures["other"], camera)
        for label, option in shown.items():
            home.choose(option, name, camera)
            site.wait_for_state(path_of(camera, name), label=label)
            home.wait_for(name, camera, state=option)


@pytest.mark.parametrize(("label", "shown"), [("Unknown", "Unknown (class)"), ("unknown", "unknown")])
def test_a_blank_view_is_unknown_even_beside_a_class_of_that_name(served, home, mqtt, pictures, label, shown):
    with home, served(gate_site(top=mqtt).replace("closed", label)) as site:
        site.teach(pictures["open"], "open")
        site.post(pictures["closed"])
        home.wait_for(blank=False)
        home.choose(f"{label} (class)")
        home.wait_for(state=shown, label=label)
        site.post(pictures["black"])
        home.wait_for(state="unknown", blank=True)


def test_the_picture_is_shown_and_a_region_is_corrected_and_undone(served, home, mqtt, pictures):
    with home, served(gate_site(top=mqtt)) as site:
        taught = site.teach_gate(pictures)
        for name in ("open", "closed"):
            site.post(pictures[name])
            home.wait_for(state=name)
            assert home.picture() == site.api.get(f"{GATE}/frame.jpg").content
        (state,) = site.post(pictures["other"])
        (other,) = {"open", "closed"} - {state["label"]}
        home.choose(other)
        home.wait_for(state=other)
        assert [each["label"] for each in site.get(f"{GATE}/examples")] == ["open", "closed", other]
        home.ask("call", "button.press", {"entity_id": home.entity("gate undo correction")["id"]})
        home.wait_for(state=state["label"])
        assert [each["id"] for each in site.get(f"{GATE}/examples")] == taught


def test_entities_follow_each_edit(served, home, mqtt, pictures):
    more = f"  yard: {{regions: {{door: {{classes: {GATE_CLASSES}}}, bin: {{classes: [a, b]}}}}}}\n"
    with home, served(gate_site(top=mqtt) + more) as site:
        site.teach_gate(pictures)
        site.post(pictures["other"])
        site.post(pictures["open"], "yard")
        sensor = home.wait_for(state=site.get(GATE)["label"])["id"]
        for label in ("ajar", "gone", "ajar"):  # the second time, its example makes it the state as it is added
            site.call("PUT", f"{GATE}/classes/{quote(label)}", json={"prompts": []})
            if site.get(GATE)["label"] != label:
                site.call("POST", f"{GATE}/examples", params={"label": label, "frame": "latest"})
            home.wait_for(state=label, options=["open", "closed", label])
            site.call("DELETE", f"{GATE}/classes/{quote(label)}")
            home.wait_for(state=site.get(GATE)["label"], options=["open", "closed"])
        site.call("PUT", f"{GATE}/classes/stuck", json={"prompts": []})
        home.wait_for("gate correction", options=["open", "closed", "stuck"])
        home.choose("stuck")
        home.wait_for(state="stuck")
        for _ in range(3):  # with no pause, and with no class in common
            for classes in (["a", "b"], ["c", "d"]):
                state = site.call("PUT", GATE, json={"classes": classes})
        assert home.wait_for(state=state["label"], options=["c", "d"])["id"] == sensor

        state = site.call("PUT", "/api/regions/drive/sky", json={"classes": ["sun", "rain"]})
        home.wait_for("sky", state=state["label"])
        site.call("DELETE", "/api/regions/yard/bin")
        home.wait_for_regions({"drive": ["gate", "sky"], "yard": ["door"]})
        site.call("DELETE", "/api/cameras/yard")
        home.wait_for_regions({"drive": ["gate", "sky"]})

        site.stop()
        site.file.write_text(gate_site(top=mqtt))
        site.start()
        home.wait_for_regions({"drive": ["gate"]})
        home.wait_for(state=site.post(pictures["open"])[0]["label"], options=["open", "closed"])


def test_two_sites_with_the_same_names_have_entities_of_their_own(served, home, mqtt, pictures, tmp_path):
    (tmp_path / "south").mkdir()
    with home, served(gate_site(top=mqtt)) as north:
        north.teach_gate(pictures)
        north.post(pictures["open"])
        sensor = home.wait_for(state="open")["id"]
        with Served(tmp_path / "south", north.bundle, gate_site(top=mqtt)) as south:
            south.teach_gate(pictures)
            south.post(pictures["closed"])
            (other,) = wait_for(lambda: set(home.ask("devices")) - {"drive"})
            home.wait_for_regions({"drive": ["gate"], other: ["gate"]})
            assert home.wait_for(camera=other, state="closed")["id"] != sensor
            home.ask("call", "button.press", {"entity_id": home.entity("gate undo correction", other)["id"]})
            wait_for(lambda: len(south.get(f"{GATE}/examples")) == 1)
            south.stop(signal.SIGKILL)
            home.wait_for(camera=other, state="unavailable")
            south.start().call("DELETE", "/api/cameras/drive")
            home.wait_for_regions({"drive": ["gate"]})
        states = home.ask("changes", sensor)
        assert states[states.index("open") :] == ["open"] and len(north.get(f"{GATE}/examples")) == 2


def test_all_is_right_after_each_part_has_been_away(served, home, broker, mqtt, views, pictures):
    def show(name):
        camera.image = views[name]
        site.wait_for_state(label=name)

    with FakeCamera("http", views["open"], period=0.1) as camera:
        text = gate_site(f"source: '{camera.url()}', fps: 10, timeout: 2", "hold: 0", mqtt)
        with served(text) as site, home:  # Home Assistant comes second, so it has only what was retained
            site.teach_gate(pictures)
            home.wait_for(state="open")

            camera.mode = "drop"
            home.wait_for(state="unavailable")
            home.wait_for("gate correction", state="unavailable")
            camera.mode = "send"
            home.wait_for(state="open")

            for number in (signal.SIGKILL, signal.SIGTERM):
                site.stop(number)
                home.wait_for(state="unavailable")
                site.start()
                home.wait_for(state="open")
            states = home.ask("changes", home.entity("gate")["id"])
            assert set(states[states.index("open") :]) == {"open", "unavailable"}

            home.stop()
            show("closed")
            with Subscriber(broker) as listening:
                home.start()
                home.wait_for(state="closed")
                listening.wait_for(BIRTH, "online")

            broker.stop()
            home.wait_for(state="unavailable")
            site.call("PUT", f"{GATE}/classes/ajar", json={"prompts": []})
            site.teach(pictures["other"], "ajar")
            camera.image = views["other"]
            site.wait_for_state(label="ajar")
            with Subscriber(broker.start()) as listening:
                home.wait_for(state="ajar")
                listening.wait_for(BIRTH, "online")
            event = site.get("/api/events")[0]
            assert home.picture() == site.api.get(f"{GATE}/frame.jpg", params={"frame": event["frame"]}).content

            home.stop()  # and the broker loses all, with nobody there to see it
            broker.stop()
            show("open")
            broker.start()
            home.start()
            home.wait_for(state="open")
            home.wait_for_regions({"drive": ["gate"]})
            time.sleep(2)  # for any late complaint
