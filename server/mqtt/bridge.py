"""Keeps the broker's retained messages equal to the site's state, and takes corrections from it."""

import json
import math
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from paho.mqtt.client import MQTTMessage, MQTTMessageInfo

from bpre.runtime.learning.learner import UNKNOWN
from bpre.runtime.sources.base import slug
from bpre.server.mqtt import discovery
from bpre.server.mqtt.claim import Claim
from bpre.server.mqtt.connection import BrokerConnection
from bpre.server.mqtt.topics import OFFLINE, ONLINE, RETAINED, Topics
from bpre.server.sitefile.plan import LONGEST_LABEL, CameraPlan, MqttPlan
from bpre.server.states import RegionKey, RegionState
from bpre.server.stores.history import History

ANNOUNCED = "mqtt"  # the note of what may be at the broker
SETTLING = 1.0  # seconds that Home Assistant may need to learn of a new class
# Each retained topic. That of a device has its components' platforms, and that of a state has its labels as keys.
Announced = dict[str, dict[str, str]]


class Bridge:
    def __init__(
        self,
        plan: MqttPlan,
        cameras: Mapping[str, CameraPlan],
        history: History,
        data: Path,
        obey: Callable[[RegionKey, str | None], None],
    ) -> None:
        self.plan, self._history, self._obey = plan, history, obey
        self.claim = Claim(plan, history, data)
        self._topics, self._lock = Topics(self.claim.prefix), threading.RLock()
        self._birth_topic = f"{plan.section.discovery_prefix}/status"
        self._retained: dict[str, bytes] = {}
        self._devices: dict[str, dict[str, Any]] = {}
        self._wanted: Announced = {}
        self._announced: Announced = history.note(ANNOUNCED) or {}
        self._farewells: dict[str, MQTTMessageInfo | None] = {}  # by topic, on this connection
        self._settled_at, self._too_early = -math.inf, set[str]()
        self.connection = BrokerConnection(plan, self.claim, self)
        self.announce(cameras)
        self.connection.start()

    def announce(self, cameras: Mapping[str, CameraPlan]) -> None:
        """Tell of these cameras, and withdraw all that was told of others."""
        with self._lock:  # throughout, as the prefix may change
            self._cameras = cameras
            self._announce(cameras)

    def _announce(self, cameras: Mapping[str, CameraPlan]) -> None:
        section, topics = self.plan.section, self._topics
        labels = {RegionKey(n, r): each.classes.names for n in cameras for r, each in cameras[n].regions.items()}
        devices = {
            f"{section.discovery_prefix}/device/{discovery.device_id(topics, name)}/config": (
                discovery.device(topics, name, camera, section.commands)
            )
            for name, camera in cameras.items()
            if section.discovery and camera.regions
        }
        plain = [topics.status, topics.claim, *map(topics.availability, cameras)]
        plain += [topics.of(key, leaf) for key in labels for leaf in RETAINED]
        changed = {topic: device for topic, device in devices.items() if self._devices.get(topic) != device}
        if set(changed) & set(self._devices):
            self._settled_at = time.monotonic() + SETTLING
        self._labels, self._devices, wanted_before = labels, devices, self._wanted
        self._wanted = {topic: {} for topic in plain} | {topic: _platforms(each) for topic, each in devices.items()}
        self._wanted |= {topics.of(key, "state"): dict.fromkeys(names, "") for key, names in labels.items()}
        self._retained = {topic: payload for topic, payload in self._retained.items() if topic in self._wanted}
        for key in labels:  # Home Assistant fails on a sensor whose state is no longer among its options
            if not self._is_announced(key, self._retained.get(topics.of(key, "state"), b"").decode()):
                self.show_state(key, RegionState(), None)
        both = {topic: self._announced.get(topic, {}) | each for topic, each in self._wanted.items()}
        self._note_announced(self._announced | both)
        for topic in set(wanted_before) ^ set(self._wanted):
            self._farewells.pop(topic, None)
        self._send_devices(changed)
        for name in cameras:
            if topics.availability(name) not in self._retained:
                self.show_availability(name, False)

    def show_state(self, key: RegionKey, state: RegionState, picture: bytes | None) -> None:
        """The state goes last, so that whoever acts on it finds the others."""
        with self._lock:
            topic = self._topics.of(key, "state")
            if not self._is_announced(key, state.label):  # the region has yet to follow an edit
                state = RegionState()
            if picture:
                self._keep(self._topics.of(key, "picture"), picture)
            self._keep(self._topics.of(key, "attributes"), json.dumps(state.facts()).encode() if state.label else b"")
            if self._keep(topic, (state.label or "").encode()) and time.monotonic() < self._settled_at:
                self._too_early.add(topic)

    def show_availability(self, camera: str, is_up: bool) -> None:
        with self._lock:
            self._keep(self._topics.availability(camera), ONLINE if is_up else OFFLINE)

    def close(self) -> None:
        self.connection.close()

    def on_connect(self) -> None:
        section, topics = self.plan.section, self._topics
        for leaf in ("correct", "undo") * section.commands:
            self.connection.subscribe(topics.of(RegionKey("+", "+"), leaf))
        with self._lock:
            self._farewells = {}
            for topic in (topics.of(key, "state") for key in self._labels):
                if set(self._announced[topic]) - set(self._wanted[topic]):  # it may hold a class that has gone since
                    self.connection.publish(topic, b"")
            self._send_all()
        for topic in (topics.status, *[self._birth_topic] * section.discovery):
            self.connection.subscribe(topic)

    def on_message(self, message: MQTTMessage) -> None:
        if message.retain:  # it is from the past, and a correction is for the frame of its time
            return
        if message.topic == self._birth_topic:
            if message.payload == ONLINE:
                self._send_all()
        elif message.topic == self._topics.status:
            # The will of a connection that the broker took long to give up, or another site that leaves the prefix.
            if message.payload != ONLINE:
                self._send_all()
        else:
            *_, camera, region, leaf = message.topic.split("/")
            key, text = RegionKey(camera, region), message.payload[: 8 * LONGEST_LABEL].decode(errors="replace")
            labels = {discovery.option_of(label): label for label in self._labels.get(key, ())}
            if leaf == "undo":
                self._obey(key, None)
            elif text:  # an empty one only clears a retained command
                self._obey(key, labels.get(text, text))

    def on_tick(self) -> None:
        with self._lock:
            if self._announced != self._wanted and all(map(_is_confirmed, self._farewells.values())):
                self._farewells = {}
                self._note_announced(self._wanted)
            while self._too_early and time.monotonic() >= self._settled_at:
                if (topic := self._too_early.pop()) in self._retained:
                    self.connection.publish(topic, self._retained[topic])

    def on_leaving(self) -> None:
        """What it leaves behind is not cleared, as the other site may have the same topics. It must not seem live."""
        with self._lock:
            for name in self._cameras:
                self.connection.publish(self._topics.availability(name), OFFLINE)

    def on_moved(self) -> None:
        with self._lock:
            old, new = self._topics.prefix, self.claim.prefix
            theirs = f"{old}/", f"{self.plan.section.discovery_prefix}/device/{slug(old)}_"
            self._announced = {topic: each for topic, each in self._announced.items() if not topic.startswith(theirs)}
            self._retained = {new + topic.removeprefix(old): payload for topic, payload in self._retained.items()}
            self._topics = Topics(new)
            self._too_early.clear()
            self._announce(self._cameras)

    def _is_announced(self, key: RegionKey, label: str | None) -> bool:
        return not label or label in (UNKNOWN, *self._labels.get(key, ()))

    def _keep(self, topic: str, payload: bytes) -> bool:
        """Returns whether it is news. An empty payload clears the topic."""
        is_news = topic in self._wanted and self._retained.get(topic) != payload
        if is_news:
            self._retained[topic] = payload
            self.connection.publish(topic, payload)
        return is_news

    def _send_all(self) -> None:
        """A broker that has restarted may have lost everything, or kept what is now out of date."""
        with self._lock:
            self._send_devices(self._devices)
            for topic, payload in (*self._retained.items(), (self._topics.status, ONLINE)):
                self.connection.publish(topic, payload)

    def _send_devices(self, devices: Mapping[str, dict[str, Any]]) -> None:
        """Before them goes a farewell to each topic and component that is gone."""
        # A status goes last: a site that had the same prefix then sends again all that this one has cleared.
        for topic, platforms in sorted(self._announced.items(), key=lambda item: item[0].endswith("/status")):
            if topic not in self._wanted:
                if self._farewells.get(topic) is None:  # Home Assistant complains of a second
                    self._farewells[topic] = self.connection.publish(topic, b"")
            elif (device := self._devices.get(topic)) and (gone := set(platforms) - set(self._wanted[topic])):
                bare = {key: {"platform": platforms[key]} for key in gone}  # which Home Assistant then removes
                farewell = json.dumps(device | {"components": device["components"] | bare}).encode()
                self._farewells[topic] = self.connection.publish(topic, farewell)
                devices = {**devices, topic: device}
        for topic, device in devices.items():
            self.connection.publish(topic, json.dumps(device).encode())

    def _note_announced(self, announced: Announced) -> None:
        self._announced = announced
        self._history.set_note(ANNOUNCED, announced)


def _platforms(device: Mapping[str, Any]) -> dict[str, str]:
    return {key: component["platform"] for key, component in device["components"].items()}


def _is_confirmed(receipt: MQTTMessageInfo | None) -> bool:
    return receipt is not None and receipt.rc == 0 and receipt.is_published()
