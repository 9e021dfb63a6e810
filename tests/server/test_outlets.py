"""MQTT against a real mosquitto, the webhook, and a full disk."""

import base64
import json
import re
import signal
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
from filming import certificate
from PIL import Image
from servers import jpeg, wait_for
from sites import GATE, GATE_CLASSES, Broker, Subscriber, gate_site

STATE, UP, STATUS = "bpre/drive/gate/state", "bpre/drive/availability", "bpre/status"


def with_mqtt(broker, keys="", **others):
    return gate_site(top=f"mqtt: {{host: 127.0.0.1, port: {broker.port}, {keys}}}", **others)


def devices(subscriber):
    return {
        topic: json.loads(each) for topic, each in subscriber.latest.items() if topic.startswith("homeassistant/dev")
    }


def retained(broker):
    with Subscriber(broker) as late:
        late.publish("end", "x")
        late.wait_for("end", "x")
    return {topic: payload for topic, payload in late.latest.items() if topic != "end"}


def test_states_are_retained_and_right_whenever_the_broker_or_the_server_comes_back(served, pictures, tmp_path):
    broker = Broker(tmp_path)
    with served(with_mqtt(broker)) as site:
        site.teach_gate(pictures)
        site.post(pictures["closed"])
        assert "cannot be reached" in site.get("/api/site")["troubles"]["mqtt"]
        with broker, Subscriber(broker) as listening:
            listening.wait_for(STATUS, "online")
            assert listening.payloads(STATE) == ["closed"] and listening.latest[UP] == b"online"
            (state,) = site.post(pictures["open"])
            listening.wait_for(STATE, "open")
            kept = retained(broker)
            assert json.loads(kept["bpre/drive/gate/attributes"]).items() <= state.items() and kept[STATE] == b"open"
            assert kept["bpre/drive/gate/picture"] == site.api.get(f"{GATE}/frame.jpg").content
        for name in ("closed", "open", "closed"):
            site.post(pictures[name])
        with broker, Subscriber(broker) as listening:
            listening.wait_for(STATUS, "online")
            site.stop(signal.SIGKILL)
            listening.wait_for(STATUS, "offline")
            site.start()
            listening.wait_for(STATUS, "online")
            listening.wait_for(UP, "online")
            assert site.stop() == 0
            listening.wait_for(STATUS, "offline")
            assert listening.payloads(STATE) == ["closed", "closed"]


def test_a_command_corrects_a_region_and_a_retained_one_does_not(served, pictures, tmp_path):
    with Broker(tmp_path) as broker, Subscriber(broker) as listening:
        listening.publish("bpre/drive/gate/undo", "PRESS", retain=True)
        text = with_mqtt(broker).replace(GATE_CLASSES, "[a, None]")
        with served(text.replace("mqtt", "# mqtt")) as site:
            taught = site.teach(pictures["open"], "a")
            site.post(pictures["open"])
            site.edit("# mqtt", "mqtt")
            listening.wait_for(STATUS, "online")
            for topic, label in [("bpre/drive/gate/correct", "\0no such"), ("bpre/drive/sky/correct", "a")]:
                listening.publish(topic, label)
            wait_for(lambda: site.log.count("was not carried out") == 2)
            assert [each["id"] for each in site.get(f"{GATE}/examples")] == [taught]

            site.post(pictures["other"])
            (select,) = [
                each for each in devices(listening).popitem()[1]["components"].values() if each["platform"] == "select"
            ]
            for option, label in zip(select["options"] * 2, ["a", "None"] * 2, strict=True):
                listening.publish(select["command_topic"], option)
                listening.wait_for(STATE, label)
            listening.publish("bpre/drive/gate/undo", "PRESS")
            wait_for(lambda: [each["id"] for each in site.get(f"{GATE}/examples")] == [taught])


def test_home_assistant_is_told_of_each_change_and_of_all_when_it_starts(served, pictures, tmp_path):
    with Broker(tmp_path) as broker, Subscriber(broker) as listening:
        more = "  Küche 1: {regions: {pot: {classes: [a, b]}, pan: {classes: [a, b]}}}\n"
        with served(with_mqtt(broker) + more) as site:
            site.post(pictures["open"], "Küche 1")
            listening.wait_for(STATUS, "online")
            told = devices(listening)
            assert sorted(each["device"]["name"] for each in told.values()) == ["Küche 1", "drive"]
            for topic, device in told.items():
                assert re.fullmatch(r"homeassistant/device/[a-zA-Z0-9_-]+/config", topic) and device["origin"]
                assert device["availability_mode"] == "all" and len(device["availability"]) == 2
                assert all(
                    re.fullmatch(r"[a-zA-Z0-9_-]+", key) and each["unique_id"]
                    for key, each in device["components"].items()
                )

            listening.messages.clear()
            listening.publish("homeassistant/status", "online")
            wait_for(lambda: devices(listening) == told and "bpre/Küche 1/pot/state" in listening.latest)
            site.call("PUT", "/api/regions/Küche 1/pot", json={"classes": ["c", "d"]})
            wait_for(lambda: listening.latest.get("bpre/Küche 1/pot/state") in (b"c", b"d"))
            news = [
                topic for topic, payload, _ in listening.messages if payload in (b"c", b"d") or b'["c", "d"]' in payload
            ]
            assert news[0].endswith("/config")

            site.stop()  # what goes while it is stopped is withdrawn too
            site.file.write_text(re.sub(r"  drive: .*\n", "", site.file.read_text()).replace("pan:", "wok:"))
            listening.messages.clear()
            site.start()
            listening.wait_for(STATUS, "online")
            configs = [json.loads(payload) for topic, payload, _ in listening.messages if payload and topic in told]
            assert [
                sum(list(each) == ["platform"] for each in config["components"].values()) for config in configs
            ] == [4, 0]
            assert not [topic for topic in retained(broker) if "drive" in topic or "pan" in topic]


def test_a_state_is_cleared_before_its_class_goes_and_a_device_is_withdrawn_once(served, pictures, tmp_path):
    def order():
        wait_for(lambda: listening.latest.get(STATE))
        return [topic == STATE and payload for topic, payload, _ in listening.messages if topic in (STATE, config)]

    with Broker(tmp_path) as broker, Subscriber(broker) as listening, served(with_mqtt(broker)) as site:
        site.teach_gate(pictures)
        site.post(pictures["open"])
        listening.wait_for(STATUS, "online")
        listening.wait_for(STATE, "open")
        (config,) = devices(listening)
        listening.messages.clear()
        label = site.call("PUT", GATE, json={"classes": ["a", "b"]})["label"]
        assert order()[:3] == [b"", False, label.encode()]

        site.stop()
        listening.wait_for(STATUS, "offline")
        site.file.write_text(with_mqtt(broker))
        listening.messages.clear()
        site.start()
        listening.wait_for(STATUS, "online")
        site.post(pictures["open"])
        assert order()[:2] == [b"", False]

        listening.messages.clear()
        site.call("DELETE", "/api/cameras/drive")
        site.call("PUT", "/api/cameras/yard", json={})
        site.restart(signal.SIGTERM)
        wait_for(lambda: listening.payloads(STATUS) == ["offline", "online"])
        assert listening.payloads(config) == [""]


def test_tls_and_a_password(served, tmp_path):
    authority = certificate(tmp_path / "authority.pem", "DNS:authority.invalid")
    signed = certificate(tmp_path / "broker.pem", "IP:127.0.0.1", authority)
    subprocess.run(
        ["mosquitto_passwd", "-c", "-b", tmp_path / "users", "bpre", "hunter2"], check=True, capture_output=True
    )

    def log_in(client):
        client.tls_set(authority)
        client._ssl_context.verify_flags = 0
        client.username_pw_set("bpre", "hunter2")

    settings = f"certfile {signed}", f"keyfile {signed}", f"password_file {tmp_path / 'users'}"
    with Broker(tmp_path, *settings) as broker, Subscriber(broker, log_in) as listening:
        with served(with_mqtt(broker, "tls: on, username: bpre, password: wrong"), env={"PASSWORD": "hunter2"}) as site:
            wait_for(lambda: "certificate" in site.get("/api/site")["troubles"]["mqtt"])
            site.edit("tls: on", "ca: authority.pem")
            wait_for(lambda: "username and password" in site.get("/api/site")["troubles"]["mqtt"])
            site.edit("wrong", "'${PASSWORD}', prefix: farm/north")
            listening.wait_for("farm/north/status", "online")
        assert "hunter2" not in site.log


class Receiver(ThreadingHTTPServer):
    """Answers with each of `statuses`, and then with `status`."""

    def __init__(self):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(handler):
                event = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))
                status = self.statuses.pop(0) if self.statuses else self.status
                self.calls.append((event | {"key": handler.headers["X-Key"]}, status))
                handler.send_response(status)
                handler.end_headers()

            def log_message(*_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.calls, self.statuses, self.status = [], [], 200
        self.url = f"http://127.0.0.1:{self.server_port}/hook/t0k3n"
        Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    @property
    def taken(self):
        return [event for event, status in self.calls if status == 200]


def test_the_webhook_gets_each_event_in_order_through_failures_and_a_kill(served, pictures):
    with Receiver() as receiver:
        text = gate_site(top=f"webhook: {{url: '{receiver.url}', headers: {{X-Key: '${{KEY}}'}}}}")
        with served(text, env={"KEY": "hunter2"}) as site:
            site.teach_gate(pictures)
            receiver.statuses, receiver.status = [500, 200, 400], 503
            for name in ["open", "closed"] * 2:
                site.post(pictures[name])
            wait_for(lambda: "503" in site.get("/api/site")["troubles"].get("webhook", ""))
            site.stop(signal.SIGKILL)
            receiver.status = 200
            site.start()
            wait_for(lambda: [event["id"] for event in receiver.taken] == [1, 3, 4])
            event, last = site.get("/api/events")[0], receiver.taken[-1]
            picture = site.api.get(f"{GATE}/frame.jpg", params={"frame": event["frame"]}).content
            assert last == event | {"picture": base64.b64encode(picture).decode(), "key": "hunter2"}
    assert "t0k3n" not in site.log


def test_on_a_full_disk_events_go_on_and_an_example_is_refused_whole(served, pictures, tmp_path):
    (tmp_path / "bpre-data").mkdir()
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=4m none bpre-data && exec "$@"', "sh"]
    if subprocess.run([*mount, "true"], cwd=tmp_path).returncode:
        pytest.skip("needs unshare to make a small disk")
    with Receiver() as receiver, served(gate_site(top=f"webhook: {receiver.url}"), wrapper=mount) as site:
        taught = site.teach_gate(pictures)
        filler = Path(f"/proc/{site.process.pid}/root{site.data}/filler")
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(4 << 20))
        for name in ["open", "closed"] * 150:
            assert site.post(pictures[name])[0]["label"] == name
        wait_for(lambda: len(receiver.taken) == 300)
        assert len(site.labels()) == 300 and site.get("/api/site")["troubles"] == {"disk": "the disk is full"}
        for shade in range(100):  # a few fit into the pages that it has
            reply = site.api.post(f"{GATE}/examples?label=open", content=jpeg(Image.new("L", (9, 9), shade)))
            if not reply.is_success:
                break
            taught.append(reply.json()["id"])
        assert reply.status_code == 507 and "has room" in reply.json()["error"]
        assert [each["id"] for each in site.get(f"{GATE}/examples")] == taught
        assert site.call("PATCH", GATE, json={"min_score": 0.1})["label"] == "closed"  # though it cannot be saved
        filler.unlink()
        site.teach(pictures["black"], "open")
        site.post(pictures["open"])
        assert site.get("/api/site")["troubles"] == {}
