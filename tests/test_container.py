"""The compose files as Docker Compose reads them, the container's scripts, and the CPU's image itself."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from installing import ROOT, check, program
from paho.mqtt import MQTTException
from paho.mqtt.publish import single
from servers import Server, free_port, reply, wait_for
from sites import Subscriber

DEPLOY = ROOT / "deploy"
PYTHON = (ROOT / ".python-version").read_text().strip()
PASSWORD = "-a $pass:word"
TABLE = "/api/regions/sample/table"


@pytest.fixture(scope="module")
def compose(tmp_path_factory):
    """A call that gives the services of compose.yaml with these overlays, and with these settings in .env."""
    folder = shutil.copytree(DEPLOY, tmp_path_factory.mktemp("checkout") / "deploy")

    def services(*overlays, **settings):
        settings = {"COMPOSE_FILE": ":".join(["compose.yaml", *overlays]), "MQTT_PASSWORD": PASSWORD, **settings}
        (folder / ".env").write_text("".join(f"{name}='{value}'\n" for name, value in settings.items()))
        text = check(program("docker-compose"), "config", "--format", "json", cwd=folder, env={})
        return json.loads(text.replace("$$", "$"))["services"]

    return services


@contextmanager
def broker_of(service, folder):
    """The service's own command, with this machine's mosquitto on the loopback interface. Yields what has its port."""
    (script,), path = service["command"], f"{Path(program('mosquitto')).parent}:{os.environ['PATH']}"
    port, own_user = free_port(), "'user root' " * (os.geteuid() == 0)
    script = script.replace("'listener 1883'", f"{own_user}'listener {port} 127.0.0.1'")
    assert str(port) in script
    with subprocess.Popen(
        [*service["entrypoint"], script], cwd=folder, env={**service["environment"], "PATH": path}
    ) as process:
        try:
            wait_for(lambda: process.poll() is not None or listens(port))
            process.port = port
            yield process
        finally:
            process.terminate()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("overlays", [[], ["compose.cuda.yaml"], ["compose.jetson.yaml"]], ids=str)
def test_by_default_nothing_is_open_to_the_network_or_has_privileges(compose, overlays):
    services = compose(*overlays, JETPACK=6, RENDER_GID=104)
    for service in services.values():
        assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]
        assert service["read_only"] and service["cap_drop"] == ["ALL"] and not service.get("privileged")
    assert [each["target"] for service in services.values() for each in service.get("volumes", [])] == ["/data"]


def test_the_settings_choose_stages_and_arguments_that_the_dockerfile_has(compose, tmp_path):
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    builds = [
        compose("compose.cuda.yaml", BPRE_MODEL=tmp_path / "a model")["bpre"]["build"],
        compose("compose.cuda.yaml", CUDA=12)["bpre"]["build"],
        *(compose("compose.jetson.yaml", JETPACK=number, RENDER_GID=104)["bpre"]["build"] for number in (6, 7)),
    ]
    for build in builds:
        assert set(build["args"]) <= set(re.findall(r"(?m)^ARG (\w+)", dockerfile))
        assert build["args"]["TARGET"] in re.findall(r"(?m)^FROM .* AS (\w+)", dockerfile)
    assert builds[0]["additional_contexts"] == {"model": str(tmp_path / "a model")} and " AS model\n" in dockerfile
    assert "model" not in builds[1]["additional_contexts"]
    assert f":{PYTHON}-slim" in dockerfile


def test_the_build_sees_the_wheels_sources_and_no_folder_that_holds_a_site():
    first, *rules = re.findall(r"(?m)^[^#\n].*", (ROOT / ".dockerignore").read_text())
    seen = {rule[1:] for rule in rules if rule.startswith("!")}
    sources = pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    assert first == "*" and {name for name in seen if not (ROOT / name).is_file()} == {*sources["package-dir"].values()}


def test_the_broker_needs_a_password_and_lets_in_no_one_without_it(compose, tmp_path):
    with pytest.raises(AssertionError, match="give the broker a password"):
        compose(MQTT_PASSWORD="")
    with broker_of(compose()["broker"], tmp_path) as broker:
        address = {"hostname": "127.0.0.1", "port": broker.port}
        single("topic", **address, auth={"username": "bpre", "password": PASSWORD})
        for login in (None, {"username": "bpre", "password": "wrong"}):
            with pytest.raises(MQTTException, match="ot authori"):
                single("topic", **address, auth=login)


@pytest.mark.parametrize("is_secure", [False, True])
def test_the_health_check_follows_healthz(tmp_path, is_secure):
    def health():
        variables = {"BPRE_HOST": "0.0.0.0", "BPRE_PORT": str(server.port)}
        done = subprocess.run([sys.executable, DEPLOY / "health.py"], env=variables, capture_output=True, text=True)
        return done.returncode, done.stderr

    pem = tmp_path / "site.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", pem]
    check(program("openssl"), "req", "-x509", *key, "-subj", "/CN=site.example", "-out", pem)
    statuses = iter(["200 OK", "503 Service Unavailable"])
    with Server(lambda _, send: send(reply(b"", status=next(statuses))), pem if is_secure else None) as server:
        assert [health(), health()] == [(0, ""), (1, "/healthz gives 503.\n")]
    assert server.requests[0].startswith("GET /healthz ")
    assert health()[0] == 1


class Buildah:
    """With a store of its own. Its containers are chroots on this machine's network, which need no engine."""

    def __init__(self, folder):
        self.command = [program("buildah"), "--root", folder / "store", "--runroot", folder / "run"]
        self.env = {**os.environ, "BUILDAH_ISOLATION": "chroot", "BUILDAH_FORMAT": "docker", "TMPDIR": str(folder)}

    def __call__(self, *arguments, **options):
        return check(*self.command, *arguments, env=self.env, **options).strip()


@pytest.fixture
def buildah(request, tmp_path):
    """pytest's cache keeps its store, with the image `base`."""
    if os.geteuid():
        pytest.skip("debootstrap needs root")
    buildah = Buildah(request.config.cache.mkdir(f"buildah-{PYTHON}"))
    if "localhost/base" not in buildah("images"):
        make_base(buildah, tmp_path / "base")
    yield buildah
    buildah("rm", "--all")
    buildah("rmi", "--prune")


def make_base(buildah, files):
    """It stands in for Python's own image: Debian, with conda-forge's Python, which trusts what this machine does."""
    check(program("debootstrap"), "--variant=minbase", "trixie", files)
    shutil.rmtree(files / "usr/local")
    place = ["-p", files / "usr/local", "--relocate-prefix", "/usr/local", "--always-copy"]
    check(program("micromamba"), "create", "-qy", *place, "-c", "conda-forge", f"python={PYTHON}", "pip")
    shutil.copy(ssl.get_default_verify_paths().cafile, files / "trusted.pem")
    container = buildah("from", "scratch")
    buildah("add", container, files, "/")
    variables = ["PATH=/usr/local/bin:/usr/sbin:/usr/bin", "PIP_CERT=/trusted.pem", "SSL_CERT_FILE=/trusted.pem"]
    variables += [f"{name}={value}" for name, value in os.environ.items() if name.startswith("HF_HUB_")]
    buildah("config", *(f"--env={each}" for each in variables), container)
    buildah("commit", "--rm", container, "base")


class Container:
    """A new container of the image `bpre`. A volume that is missing is made as a copy of its /data, as Docker does."""

    def __init__(self, buildah, volume, variables):
        name = buildah("from", "bpre")
        buildah("config", "--volume", "/data-", name)  # or Buildah's own volume would hide ours
        if not volume.exists():
            check("cp", "-a", f"{buildah('mount', name)}/data", volume)
        self.config = json.loads(buildah("inspect", "--type", "image", "bpre"))["Docker"]["config"]
        variables = variables | {"BPRE_HOST": "127.0.0.1", "BPRE_PORT": free_port()}
        options = ["--cap-drop=ALL", f"--volume={volume}:/data", *(f"--env={a}={b}" for a, b in variables.items())]
        self._run, self._env = [*buildah.command, "run", *options, name, "--"], buildah.env

    def run(self, *command):
        return check(*self._run, *command, env=self._env)

    def follow(self, heading, home, **variables):
        """Run the commands under that heading of the docs. Compose's `exec` and `run` go here, and the rest is left."""
        page = (ROOT / "docs/container.md").read_text()
        commands = re.search(rf"(?s)# {heading}\n.*?```sh\n(.*?)```", page)[1]
        commands = re.sub(r"docker compose (exec|run --rm) -T bpre", shlex.join(map(str, self._run)), commands)
        commands = re.sub(r"docker compose (stop|up)", "true", commands)
        check("bash", "-eo", "pipefail", "-c", commands, cwd=home, env=self._env | {"HOME": home, **variables})

    def is_healthy(self):
        command = [*self._run, *self.config["Healthcheck"]["Test"][1:]]
        return subprocess.run(command, env=self._env, capture_output=True).returncode == 0

    @contextmanager
    def serving(self):
        """Yields a client with the token. The container is then stopped as an engine would, and must end well."""
        command = [*self._run, "sh", "-c", 'echo $$; exec "$@"', "-", *self.config["Cmd"]]
        with subprocess.Popen(command, env=self._env, stdout=subprocess.PIPE, text=True) as process:
            first = int(process.stdout.readline())
            try:
                url = process.stdout.readline().split()[1]
                assert Path(f"/proc/{first}").stat().st_uid != 0 and self.is_healthy()
                assert httpx.get(f"{url}api/regions", trust_env=False).status_code == 401
                headers = {"Authorization": f"Bearer {self.run('cat', 'bpre-data/token').strip()}"}
                with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as api:
                    wait_for(lambda: api.get(TABLE).json()["available"])
                    yield api
            finally:
                if process.poll() is None:
                    os.kill(first, signal.SIGTERM)
        assert process.returncode == 0 and not self.is_healthy()


@pytest.mark.slow
@pytest.mark.install
@pytest.mark.weights
@pytest.mark.parametrize("model", ["exported", "given"])
def test_the_cpus_image_serves_the_sample_and_keeps_a_correction(request, tmp_path, buildah, compose, model):
    services = compose(BPRE_MODEL=request.getfixturevalue("siglip_bundle")) if model == "given" else compose()
    build = services["bpre"]["build"]
    options = [f"--build-arg={name}={value}" for name, value in (build["args"] | {"PYTHON_IMAGE": "base"}).items()]
    options += [f"--build-context={name}={path}" for name, path in build["additional_contexts"].items()]
    buildah("build", "--pull-never", *options, "-f", ROOT / build["dockerfile"], "-t", "bpre", ROOT)

    def examples(api):
        return [(each["id"], each["label"]) for each in api.get(f"{TABLE}/examples").json()]

    with broker_of(services["broker"], tmp_path) as broker:
        variables = services["bpre"]["environment"] | {"MQTT_HOST": "127.0.0.1", "MQTT_PORT": broker.port}
        first = Container(buildah, tmp_path / "volume", variables)
        assert list(first.config["Volumes"]) == ["/data"]
        assert "bpre" in (packages := first.run("pip", "freeze")) and "torch" not in packages
        assert not first.run("find", "/opt", "/model", "/usr", "-writable", "-not", "-type", "l")
        with first.serving() as api, Subscriber(broker, lambda it: it.username_pw_set("bpre", PASSWORD)) as watcher:
            assert api.get("/").is_success
            wait_for(lambda: {"cat", "coffee"} <= set(watcher.payloads("bpre/sample/table/state")))
            taught = api.post(f"{TABLE}/examples", params={"label": "money", "frame": "latest"}).json()["id"]
            (editor := tmp_path / "editor").write_text("#!/bin/sh\nsed -i s/gravel/stones/ $1\n")
            editor.chmod(0o755)
            first.follow("Editing the site file", tmp_path, EDITOR=editor)
            wait_for(lambda: "stones" in api.get("/api/regions/sample/ground").json()["classes"])
            first.follow("Backup", tmp_path)
        assert len(list(tmp_path.glob("volume/bpre-data/checkpoints/*.safetensors"))) == 2
        assert json.loads(first.run("bpre", "doctor", "--model", "/model", "--json"))["proof"]["passed"]

        second = Container(buildah, tmp_path / "volume", variables)
        with second.serving() as api:
            assert examples(api) == [(taught, "money")]
            assert api.delete(f"{TABLE}/examples/{taught}").is_success and not examples(api)
        second.follow("Restore", tmp_path, name=next(tmp_path.glob("site-*")).name)
        with second.serving() as api:
            assert examples(api) == [(taught, "money")]
    buildah("rmi", "--force", "bpre")
