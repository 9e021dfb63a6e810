"""A connection to a broker that may be down at any time."""

import logging
import queue
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from bpre.runtime.pipeline.workers import start_thread
from bpre.runtime.sources.backoff import Backoff
from bpre.server.mqtt.claim import Claim
from bpre.server.mqtt.topics import OFFLINE, Topics
from bpre.server.sitefile.plan import MqttPlan

log = logging.getLogger(__name__)

KEEPALIVE = 15  # seconds; a broker that is silent for twice as long is given up
LONGEST_PAUSE = 5.0
MOST_UNCONFIRMED = 20_000  # messages; more than the largest site sends at once
TICK = 0.2  # seconds
GOODBYE = 1.0
DISPLACED = "another site has this one's prefix"


class Peer(Protocol):
    def on_connect(self) -> None: ...
    def on_message(self, message: MQTTMessage) -> None: ...
    def on_tick(self) -> None: ...
    def on_leaving(self) -> None: ...
    def on_moved(self) -> None: ...


class BrokerConnection:
    """What is published while it is down is dropped. Each connection has a new client, or the library would send
    old states after the new ones."""

    def __init__(self, plan: MqttPlan, claim: Claim, peer: Peer) -> None:
        self.trouble: str | None = "it has not answered yet"
        self._plan, self._claim, self._peer = plan, claim, peer
        self._client: Client | None = None
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def _status_topic(self) -> str:
        return Topics(self._claim.prefix).status

    def start(self) -> None:
        self._thread = start_thread("mqtt", self._run)

    def publish(self, topic: str, payload: bytes) -> MQTTMessageInfo | None:
        """Retained."""
        return client.publish(topic, payload, qos=1, retain=True) if (client := self._client) else None

    def subscribe(self, topic: str) -> None:
        if client := self._client:
            client.subscribe(topic, qos=1)

    def close(self) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join(2 * GOODBYE)

    def _run(self) -> None:
        backoff = Backoff(LONGEST_PAUSE)
        while not self._stop.is_set():
            trouble = self._stay_connected(backoff.reset)
            if trouble not in (self.trouble, DISPLACED) and not self._stop.is_set():
                log.warning("The MQTT broker: %s. Trying again.", trouble)
            self.trouble = trouble
            backoff.wait(self._stop)

    def _stay_connected(self, on_success: Callable[[], None]) -> str:
        """Returns why the connection ended."""
        client, news = self._new_client(), queue.SimpleQueue[ReasonCode | None]()  # None when it has ended
        client.on_connect = lambda _client, _data, _flags, verdict, _properties: news.put(verdict)
        client.on_disconnect = lambda *_: news.put(None)
        try:
            client.connect(self._plan.host, self._plan.port, KEEPALIVE)
        except ssl.SSLCertVerificationError as error:
            return f"its certificate does not check out ({error.verify_message}); name its authority under mqtt.ca"
        except (OSError, ValueError) as error:
            return f"it cannot be reached ({getattr(error, 'strerror', None) or error})"
        client.loop_start()
        try:
            if (verdict := news.get(timeout=KEEPALIVE)) is None:
                return "it hung up; check the port, and whether it needs TLS"
            if verdict.is_failure:
                return f"it refused the connection ({verdict}); check the username and password"
            if not self._claim.stake(client, lambda: self._stop.is_set() or not news.empty()):
                return self._give_way(client)
            if not news.empty():
                return "the connection was lost"
            if self._stop.is_set():  # it was closed while it waited, and what it would send is out of date
                return "it is no longer wanted"
            log.info("Connected to the MQTT broker. This site's topics begin with %s/.", self._claim.prefix)
            self._client, self.trouble = client, None
            self._peer.on_connect()
            while not self._stop.wait(TICK) and news.empty():
                if not self._claim.defend(client):
                    return self._give_way(client)
                self._peer.on_tick()
                on_success()
            if news.empty():  # a broker sends no last will after a goodbye
                self._say_offline(client)
                self._peer.on_tick()  # all that went before is confirmed now
            return "the connection was lost"
        except queue.Empty:
            return "it does not answer; check the port"
        finally:
            self._client = None
            client.disconnect()
            client.loop_stop()

    def _give_way(self, client: Client) -> str:
        """A site that has used the prefix says that it is offline, at which the other sends all its own again."""
        self._client = client if (has_used := self._claim.is_held) else None
        self._peer.on_leaving()
        if has_used:
            self._say_offline(client)
        self._claim.move()
        self._peer.on_moved()
        return DISPLACED

    def _new_client(self) -> Client:
        client = Client(CallbackAPIVersion.VERSION2, self._claim.client_id, reconnect_on_failure=False)
        client.max_inflight_messages, client.max_queued_messages = 0, MOST_UNCONFIRMED
        client.will_set(self._status_topic, OFFLINE, qos=1, retain=True)
        client.on_message = lambda _client, _data, message: self._peer.on_message(message)
        client.on_socket_open = lambda _client, _data, wire: wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[attr-defined]
        if self._plan.login:
            client.username_pw_set(*self._plan.login)
        if self._plan.tls:
            client.tls_set_context(self._plan.tls)
        return client

    def _say_offline(self, client: Client) -> None:
        self._client = None
        with suppress(RuntimeError, ValueError):  # the connection has just ended
            client.publish(self._status_topic, OFFLINE, qos=1, retain=True).wait_for_publish(GOODBYE)
