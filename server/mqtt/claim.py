"""Which prefix a site's topics have. The first site at a broker has the usual one, and each later one its own.

A site publishes a claim under its prefix on each connection, and of two that are running the later one gives way.
A retained claim alone moves no site: it may be the site's own, from a machine and a data folder that are gone.
"""

import hashlib
import logging
import queue
import secrets
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from paho.mqtt.client import Client, MQTTMessage

from bpre.server.mqtt.topics import Topics
from bpre.server.sitefile.plan import USUAL_PREFIX, MqttPlan
from bpre.server.stores.history import History

log = logging.getLogger(__name__)

NOTE = "mqtt claim"
LISTEN = 0.5  # seconds for a claim to come from the broker; one that comes later is still obeyed
PATIENCE = 3.0  # seconds for an objection, if a retained claim says that there may be another site
GLANCE = 0.05
NAMED = 0.0  # the `since` of a prefix that the site file names, which is before all others


class Rank(msgspec.Struct, frozen=True, order=True):
    """The payload of a claim. The lower of two keeps the prefix."""

    since: float
    arrived: float  # it tells a data folder from its copy, which has the same `since`
    place: str
    version: int = 1


class Holding(msgspec.Struct, frozen=True):
    """What the data folder remembers, so that a site has its prefix for good."""

    prefix: str
    since: float
    broker: str
    origin: str  # the place that stored this
    arrived: float = 0.0  # when the data folder came there from another place
    version: int = 1


class Claim:
    """`stake` and `defend` return False if the site must `move`. All three are for the connection's thread."""

    def __init__(self, plan: MqttPlan, history: History, data: Path) -> None:
        self._history, self._broker, self._named = history, f"{plan.host}:{plan.port}", plan.section.prefix
        # Machines that were flashed from one image differ only in their network address.
        self._address = _digest(socket.gethostname(), uuid.getnode(), data.resolve())
        # Containers on the host's network share all of that, but not their volumes.
        self._place = _digest(self._address, data.stat().st_ino)
        # The same after a restart, so that the broker ends the old connection, and sends its will, before the new one.
        self.client_id = f"bpre-{self._place}"
        self._heard: queue.SimpleQueue[MQTTMessage] = queue.SimpleQueue()
        self._may_have_rival = False
        if self._named:
            self._holding = Holding(self._named, NAMED, self._broker, self._place)
            history.set_note(NOTE, None)  # another site may now take the one that it held
        else:
            self._holding = msgspec.convert(history.note(NOTE), Holding | None) or self._new_holding(USUAL_PREFIX)
        if self._holding.origin != self._place:
            self._update(origin=self._place, arrived=max(time.time(), self._holding.arrived + 1))

    @property
    def prefix(self) -> str:
        return self._holding.prefix

    @property
    def is_held(self) -> bool:
        """Whether the site has had this prefix at this broker before."""
        return self._holding.broker == self._broker

    def stake(self, client: Client, is_over: Callable[[], bool]) -> bool:
        """On each new connection, before anything else is published."""
        topic, self._heard, self._may_have_rival = Topics(self.prefix).claim, queue.SimpleQueue(), False
        client.message_callback_add(topic, lambda _client, _data, message: self._heard.put(message))
        client.subscribe(topic, qos=1)
        if not self._listen(client, LISTEN, is_over):  # for a claim that is retained
            return False
        if not is_over():
            self._publish(client)
        if not self._listen(client, PATIENCE if self._may_have_rival else LISTEN, is_over):  # for a site that objects
            return False
        if not (self._named or is_over()):
            if self._may_have_rival and not self.is_held:
                log.warning(
                    "Nobody answers for an earlier claim to the MQTT prefix %s, so this site uses it. "
                    "If that was another site, name a prefix for this one under mqtt.prefix.",
                    self.prefix,
                )
            self._update(broker=self._broker)
            self._history.set_note(NOTE, msgspec.to_builtins(self._holding))
        return True

    def defend(self, client: Client) -> bool:
        """Weigh the claims that have come since the last call."""
        while not self._heard.empty():
            message, own = self._heard.get(), self._rank
            if not message.payload:  # it has been cleared
                self._publish(client)
            if not (other := _read_rank(message.payload)) or other.place == own.place:
                continue
            if message.retain:
                self._may_have_rival = other.since != own.since
                if self._may_have_rival and not self.is_held:  # a newcomer is the later one, whatever its clock says
                    self._update(since=max(own.since, other.since + 1))
                continue
            if self._named and other.since == NAMED:
                log.warning("Another site names the MQTT prefix %s too. Give each site its own.", self.prefix)
            if own < other:
                self._publish(client)
            elif not self._named:
                return False
        return True

    def move(self) -> None:
        """The new prefix follows from the address, so a site that loses its data folder there finds it again."""
        old, new = self.prefix, f"{USUAL_PREFIX}/{self._address[:8]}"
        self._holding = self._new_holding(f"{USUAL_PREFIX}/{secrets.token_hex(4)}" if new == old else new)
        log.warning(
            "Another site has the MQTT prefix %s, so this one takes %s. To choose, name one under mqtt.prefix.",
            *(old, self.prefix),
        )

    @property
    def _rank(self) -> Rank:
        return Rank(self._holding.since, self._holding.arrived, self._place)

    def _update(self, **changes: str | float) -> None:
        self._holding = msgspec.structs.replace(self._holding, **changes)

    def _new_holding(self, prefix: str) -> Holding:
        return Holding(prefix, time.time(), "", self._place)

    def _listen(self, client: Client, seconds: float, is_over: Callable[[], bool]) -> bool:
        until = time.monotonic() + (0 if self._named else seconds)
        while self.defend(client):
            if time.monotonic() >= until or is_over():
                return True
            time.sleep(GLANCE)
        return False

    def _publish(self, client: Client) -> None:
        client.publish(Topics(self.prefix).claim, msgspec.json.encode(self._rank), qos=1, retain=True)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _read_rank(payload: bytes | bytearray) -> Rank | None:
    with suppress(ValueError, RecursionError, msgspec.DecodeError):  # anyone may publish there
        return msgspec.json.decode(payload, type=Rank)
    return None
