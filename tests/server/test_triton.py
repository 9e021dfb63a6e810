"""`bpre run`, `serve`, `doctor` and the Python API as clients of a real Triton."""

import gc
import json
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import triton_server
from filming import certificate
from servers import FakeCamera, Silent, wait_for
from sites import GATE, GATE_CLASSES, TOKEN, Broker, Served, Subscriber, gate_site
from triton_server import TritonServer

from bpre.export.triton import write_repository
from bpre.runtime import BpreError, Classifier, DeviceAwayError
from bpre.runtime.backends.choose import choose_backend
from bpre.runtime.backends.cpu import CPU
from bpre.runtime.backends.triton.address import TritonAddress
from bpre.runtime.backends.triton.backend import Triton
from bpre.runtime.model.bundle import Bundle
from bpre.runtime.model.encoders import open_fastest
from bpre.runtime.model.probes import probe

pytestmark = pytest.mark.install

CLASSES = "cat,coffee,rocket"
UP = "bpre/drive/availability"


@pytest.fixture(scope="module")
def prefix(request):
    pytest.importorskip("tritonclient.grpc")
    return triton_server.install(request.config.cache.mkdir("triton"))


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, tiny_bundle):
    write_repository(Bundle.open(tiny_bundle), folder := tmp_path_factory.mktemp("fleet"), CPU, "fp32")
    return folder


@pytest.fixture(scope="module")
def client(fleet):
    """A bundle with no encoder's file."""
    return fleet / "client"


@pytest.fixture(scope="module")
def running(prefix, fleet, tmp_path_factory):
    with TritonServer(prefix, fleet / "models", tmp_path_factory.mktemp("triton")) as server:
        yield server


@pytest.fixture
def triton(running):
    yield running
    running.mend()
    wait_for(lambda: not Triton(TritonAddress.parse(running.device)).obstacle())  # this process has connected again


def answers(lines):
    return [(line["source"], line["label"], pytest.approx(line["score"], abs=2e-3)) for line in map(json.loads, lines)]


@contextmanager
def started(*arguments, folder):
    """`bpre run`, and a call that gives what it has said on stderr."""
    command = list(map(str, [sys.executable, "-m", "bpre.cli", "run", *arguments]))
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
        try:
            yield process, (folder / "log").read_text
        finally:
            process.kill()


def test_files_get_the_answers_of_a_local_run_through_a_restart(bpre, triton, client, tiny_bundle, photos, tmp_path):
    files = [shutil.copy(photo, tmp_path / f"{n:03}.jpg") for n, photo in enumerate(photos * 4)]
    options = [*files, "--classes", CLASSES, "--fps", 20]
    local = bpre("run", *options[:-2], "--model", tiny_bundle, "--device", "cpu", "--precision", "fp32").stdout
    with started(*options, "--model", client, "--device", triton.device, folder=tmp_path) as (process, log):
        first = process.stdout.readline()
        triton.kill()
        wait_for(lambda: "is unavailable" in log())
        triton.start()
        found = [json.loads(line) for line in (first, *process.stdout)]
        assert process.wait(60) == 0 and "Triton is back" in log() and "Traceback" not in log()
    assert [(line["source"], line["label"], line["score"]) for line in found] == answers(local.splitlines())
    assert len(found) == len(files)


def test_prompts_and_many_views_are_encoded_as_they_are_locally(
    triton, client, tiny_bundle, photos, monkeypatch, tmp_path
):
    def encoded(model, device):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / model.name))  # or the prompts would be encoded only once
        classifier = Classifier(model, [f"thing {n}" for n in range(6)], device=device, precision="fp32", views=40)
        return [*classifier.embed(photos[0]).tolist(), *classifier.model.prototypes(classifier.region.classes).tolist()]

    for found, expected in zip(encoded(client, triton.device), encoded(tiny_bundle, "cpu"), strict=True):
        assert found == pytest.approx(expected, abs=1e-5)


def test_batches_form_across_clients_and_a_frames_regions_go_together(triton, client, pictures, tmp_path):
    def batches_since(before):
        return {
            size: count - before.get(size, 0) for size, count in triton.batches().items() if count != before.get(size)
        }

    def site(name):
        (tmp_path / name).mkdir()
        boxes = ", ".join(f"r{n}: {{classes: {GATE_CLASSES}, box: [0.{n}, 0, 0.5, 1]}}" for n in range(3))
        return Served(tmp_path / name, client, f"device: {triton.device}\ncameras: {{drive: {{regions: {{{boxes}}}}}}}")

    with site("north") as north, site("south") as south, ThreadPoolExecutor() as pool:
        for each in (north, south):  # a first batch is probed
            each.post(pictures["open"])
        before = triton.batches()
        north.post(pictures["closed"])
        assert batches_since(before) == {3: 1}

        def meet():  # while the server is busy with a third client's frame
            before = triton.batches()
            (triton.faults / "hang").touch()
            calls = [pool.submit(third.embed, pictures["other"])]
            time.sleep(0.2)
            calls += [pool.submit(each.post, pictures["open"]) for each in (north, south)]
            time.sleep(0.6)
            (triton.faults / "hang").unlink()
            assert all(call.result() for call in calls)
            return max(batches_since(before)) >= 6

        third = Classifier(client, CLASSES, device=triton.device)
        wait_for(meet)
        assert north.get("/api/site")["device"] == triton.device


def test_nothing_is_learned_from_a_server_that_comes_back_wrong(triton, client, photos):
    def learned():
        return classifier.checkpoint()

    classifier = Classifier(client, CLASSES, device=triton.device)
    classifier.classify(photos[0])
    before = learned()
    triton.kill()  # between two frames
    (triton.faults / "batches").touch()
    triton.start()
    wait_for(lambda: (outage := classifier.model.outage) and "disagrees with PyTorch" in outage.reason)
    for refused in (lambda: classifier.classify(photos[1]), lambda: classifier.teach(photos[1], "cat")):
        with pytest.raises(DeviceAwayError, match="disagrees with PyTorch"):
            refused()
    with pytest.raises(BpreError, match="disagrees with PyTorch"):
        Classifier(client, CLASSES, device=triton.device)
    assert learned() == before
    (triton.faults / "batches").unlink()
    wait_for(lambda: not classifier.model.outage)
    classifier.classify(photos[1])
    assert learned() != before

    classifier = refused = None
    gc.collect()
    wait_for(lambda: "bpre-triton" not in [thread.name for thread in threading.enumerate()])


def test_a_graph_is_refused_after_a_restart_that_no_call_noticed(triton, client):
    bundle = Bundle.open(client)
    encoder = open_fastest(bundle, "image", [choose_backend(triton.device)], 1)
    triton.kill()
    triton.start()
    wait_for(lambda: not encoder.backend.obstacle())
    with pytest.raises(DeviceAwayError, match="must pass the probes again"):
        probe(encoder, bundle)


def test_regions_go_unavailable_and_come_back(triton, client, views, pictures, tmp_path):
    def is_away(cause):
        site.wait_for_state(available=False, label=label)
        listening.wait_for(UP, "offline")
        assert cause in site.get("/api/site")["troubles"]["device"]
        assert "bpre_device_ok 0" in site.api.get("/metrics").text and site.api.get("/healthz").is_success
        for route in ("/api/cameras/door/frames", f"{GATE}/classify", f"{GATE}/examples?label=open"):
            assert site.api.post(route, content=pictures["other"]).status_code == 503

    with FakeCamera("http", views["open"], period=0.1) as camera, Broker(tmp_path) as broker:
        top = f"device: {triton.device}?timeout=2\nmqtt: {{host: 127.0.0.1, port: {broker.port}}}"
        text = gate_site(f"source: '{camera.url()}', fps: 5", "hold: 0", top)
        text += f"  door: {{regions: {{step: {{classes: {GATE_CLASSES}}}}}}}\n"
        with Subscriber(broker) as listening, Served(tmp_path, client, text) as site:
            taught = site.teach_gate(pictures)
            site.wait_for_state(available=True, label=(label := "open"))
            listening.wait_for(UP, "online")
            events = site.labels(camera="drive")

            triton.kill()  # the scene is still, so no frame would tell
            is_away("is unavailable")
            site.call("PATCH", GATE, json={"min_score": 0.01})
            assert site.api.put("/api/regions/drive/sky", json={"classes": ["sun", "fog"]}).status_code == 503
            site.edit(f"step: {{classes: {GATE_CLASSES}}}", "step: {classes: [wet step, dry step]}")
            camera.image = views["closed"]
            triton.start()
            site.wait_for_state(available=True, label=(label := "closed"))
            site.wait_for_state("/api/regions/door/step", classes=["wet step", "dry step"])
            listening.wait_for(UP, "online")

            (triton.faults / "hang").touch()  # Triton says that it is ready all the while
            assert site.api.post("/api/cameras/door/frames", content=pictures["open"]).status_code == 503
            camera.image = views["open"]
            is_away("did not answer in 2 s")
            (triton.faults / "hang").unlink()
            site.wait_for_state(available=True, label="open")
            listening.wait_for(UP, "online")
            assert len(site.post(pictures["closed"], "door")) == 1
            assert site.labels(camera="drive") == [*events, "closed", "open"] and not site.get("/api/site")["troubles"]
            assert [each["id"] for each in site.get(f"{GATE}/examples")] == taught


def test_a_stop_does_not_wait_for_a_stalled_server_and_the_file_stays_to_be_done(triton, client, photos, tmp_path):
    (folder := tmp_path / "watched").mkdir()
    shutil.copy(photos[0], folder / "1.jpg")
    device = f"{triton.device}?timeout=50"
    options = folder, "--watch", "--classes", CLASSES, "--model", client, "--device", device, "--state", tmp_path / "s"
    (tmp_path / "site").mkdir()
    site = Served(tmp_path / "site", client, gate_site(top=f"device: {device}"))
    with started(*options, folder=tmp_path) as (process, log), site:
        assert b"1.jpg" in process.stdout.readline()
        triton.signal(signal.SIGSTOP)
        shutil.copy(photos[1], folder / "2.jpg")
        with ThreadPoolExecutor() as pool:
            teaching = pool.submit(
                site.client(TOKEN).post, f"{GATE}/examples?label=open", content=photos[0].read_bytes()
            )
            time.sleep(3)
            began = time.monotonic()
            process.terminate()
            assert (site.stop(), process.wait(60), process.stdout.read()) == (0, 0, b"") and "Traceback" not in log()
            assert time.monotonic() - began < 20 and teaching.result().status_code == 503
    triton.mend()
    with started(*options, folder=tmp_path) as (process, log):
        assert json.loads(process.stdout.readline())["source"].endswith("2.jpg")


def test_the_doctor_proves_it_and_its_report_has_no_address(bpre, triton, client, tmp_path):
    options = "--model", client, "--report", tmp_path / "report.json"
    done = bpre("doctor", "--device", triton.device.replace("127.0.0.1", "localhost"), *options)
    assert done.returncode == 0 and "Proved: tiny runs on triton://localhost" in done.stdout
    report = (tmp_path / "report.json").read_text()
    assert "batches" in [check["name"] for check in json.loads(report)["proof"]["checks"]]
    assert "localhost" not in report and str(triton.port) not in report


def test_a_named_server_that_cannot_serve_is_an_error_and_nothing_falls_back(
    bpre, triton, tiny_bundle, tiny_siglip_bundle
):
    with Silent() as silent:
        device = f"triton://{silent.host}?timeout=0.3"
        with pytest.raises(DeviceAwayError, match=r"did not answer in 0\.3 s"):
            Classifier(tiny_bundle, CLASSES, device=device)
    done = bpre("doctor", "--json", "--device", device)
    assert done.returncode == 1 and "is unavailable" in json.loads(done.stdout)["obstacles"]["triton"]
    with pytest.raises(BpreError, match=r"has no \w+ encoder of .* ready"):
        Classifier(tiny_siglip_bundle, CLASSES, device=triton.device)
    with pytest.raises(BpreError, match="It has: fp32"):
        Classifier(tiny_bundle, CLASSES, device=triton.device, precision="int8")


def test_tls_checks_both_ends(prefix, fleet, client, pictures, tmp_path):
    authority, other = (certificate(tmp_path / f"{name}.pem", "DNS:authority.invalid") for name in ("ca", "other"))
    served, own = (certificate(tmp_path / f"{name}.pem", "IP:127.0.0.1", authority) for name in ("server", "own"))
    options = ["--grpc-use-ssl=1", "--grpc-use-ssl-mutual=1", f"--grpc-root-cert={authority}"]
    options += [f"--grpc-server-cert={served}", f"--grpc-server-key={served}"]
    with TritonServer(prefix, fleet / "models", tmp_path, *options) as triton:
        secure = triton.device.replace("triton", "tritons")
        for device in (
            triton.device,
            f"{secure}?certificate={own}",
            f"{secure}?ca={other}&certificate={own}",
            f"{secure}?ca={authority}",
            f"{secure.replace('127.0.0.1', 'localhost')}?ca={authority}&certificate={own}",
        ):
            with pytest.raises(DeviceAwayError, match="is unavailable"):
                Classifier(client, CLASSES, device=device)
        (tmp_path / "site.yaml").write_text(gate_site(top=f"device: {secure}?ca=ca.pem&certificate=own.pem"))
        (tmp_path / "elsewhere").mkdir()
        with Served(tmp_path / "elsewhere", client, arguments=["../site.yaml"]) as site:
            assert site.teach_gate(pictures) and site.post(pictures["closed"])[0]["label"] == "closed"
