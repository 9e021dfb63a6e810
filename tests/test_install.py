"""bpre installs outside its checkout, and then runs a copied bundle with no torch and no network.

For the machines that are not here, its extras are resolved against the package index, and nothing is installed.
"""

import json
import os
import shutil
import subprocess
import sys
from typing import NamedTuple

import pytest
from installing import ROOT, build_wheel, check, program
from media import photo, write_video
from packaging.requirements import Requirement
from packaging.version import Version
from sites import Served, gate_site

pytestmark = pytest.mark.install


def environment(folder, requirement):
    check(sys.executable, "-m", "venv", folder / "venv")
    check(folder / "venv/bin/pip", "install", "--no-compile", requirement, cwd=folder)
    return folder / "venv/bin"


def test_a_wheel_for_a_device_runs_offline(tmp_path, tiny_bundle, photos):
    programs = environment(tmp_path, f"{build_wheel(tmp_path)}[cpu,serve]")
    importable = "from importlib.util import find_spec; print(*filter(find_spec, 'bpre torch cli runtime'.split()))"
    assert check(programs / "python", "-c", importable, cwd=tmp_path).split() == ["bpre"]

    bundle = shutil.copytree(tiny_bundle, tmp_path / "copied")
    options = {"cwd": tmp_path, "env": {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")}}
    export = subprocess.run([programs / "bpre", "export"], capture_output=True, text=True, **options)
    assert export.returncode == 1 and "'export' extra" in export.stderr
    assert json.loads(check(programs / "bpre", "bench", "--model", bundle, "--json", **options))["passed"]

    clip = write_video(tmp_path / "clip.mp4", [photo(path) for path in photos[:3]])  # with whichever PyAV pip chose
    assert check(programs / "bpre", "run", clip, "--classes", "a,b", "--model", bundle, **options).count('"score"') == 9
    assert check(programs / "python", "-c", "import bpre; print(bpre.__version__)", cwd=tmp_path) == check(
        programs / "bpre", "--version"
    )

    with Served(tmp_path, bundle, gate_site("source: clip.mp4"), python=programs / "python") as site:
        site.wait_for_state(available=True)
        assert all(site.api.get(path).is_success for path in ("/", "/page/main.js", "/page/base.css"))

    if subprocess.run(["sh", "-c", "unshare -rn true"]).returncode:
        pytest.skip("needs unshare to take the network away")
    shutil.rmtree(tmp_path / "cache")
    run = ["unshare", "-rn", programs / "bpre", "run", *photos, "--classes", "a,b", "--model", bundle]
    lines = [json.loads(line) for line in check(*run, **options).splitlines()]
    assert [line["source"] for line in lines] == list(map(str, photos))
    assert {line["label"] for line in lines} <= {"a", "b"}


def test_a_bare_install_from_git_names_the_extra_to_add(tmp_path, tiny_bundle, photos):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    programs = environment(tmp_path, f"git+{ROOT.as_uri()}")
    for arguments in (["run", photos[0], "--classes", "a,b"], ["eval", "."], ["bench"], ["build"]):
        command = [programs / "bpre", *arguments, "--model", tiny_bundle]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        assert (done.returncode, done.stdout) == (1, "") and "[cpu]" in done.stderr and "Traceback" not in done.stderr
    done = subprocess.run([programs / "bpre", "serve"], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1 and "[serve]" in done.stderr


class Machine(NamedTuple):
    processor: str
    glibc: str
    python: str
    kernel: str

    def __str__(self):
        return "-".join(self)


JETPACK_6 = Machine("aarch64", "2_35", "3.10", "5.15.148-tegra")
JETPACK_7 = Machine("aarch64", "2_39", "3.12", "6.8.12-tegra")
PI_BOOKWORM = Machine("aarch64", "2_36", "3.11", "6.12.47+rpt-rpi-2712")
PI_TRIXIE = Machine("aarch64", "2_40", "3.13", "6.12.47+rpt-rpi-v8")  # its glibc is 2.41, for which uv has no name
UBUNTU_22 = Machine("x86_64", "2_35", "3.10", "5.15.0-160-generic")
NEWEST_PYTHON = UBUNTU_22._replace(python=(ROOT / ".python-version").read_text().strip())
RUNTIME_EXTRAS = {"cpu", "gpu", "gpu-cu12", "jetson"}  # each chooses an onnxruntime, so a user takes one
# PyPI's own lifetimes. A mirror may give none, and would then be asked for every page at each resolution.
ASK_ONCE = """
[[index]]
url = "https://pypi.org/simple"
default = true
cache-control = { api = "max-age=600", files = "max-age=365000000, immutable" }
"""


@pytest.fixture(scope="module")
def project():
    return pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.fixture(scope="module")
def device_extras(project):
    """Those that can stand beside any onnxruntime."""
    return set(project["optional-dependencies"]) - RUNTIME_EXTRAS - {"export", "dev"}


@pytest.fixture(scope="module")
def resolve(project, tmp_path_factory):
    """A call that gives each package's version, as `pip install -c constraints.txt` would choose with no compiler."""
    (settings := tmp_path_factory.mktemp("uv") / "uv.toml").write_text(ASK_ONCE)
    command = [program("uv"), "pip", "compile", "-", "--config-file", settings, "-c", ROOT / "constraints.txt"]
    command += ["--only-binary", ":all:", "--no-header", "--no-annotate", "--python", sys.executable]

    def versions(machine, *extras):
        lines = [
            *project["dependencies"],
            *(line for name in extras for line in project["optional-dependencies"][name]),
        ]
        target = ["--python-platform", f"{machine.processor}-manylinux_{machine.glibc}", "--python-version"]
        pins = check(*command, *target, machine.python, input="\n".join(needed_on(machine, lines)))
        return {name: Version(version) for name, version in (pin.split("==") for pin in pins.split())}

    return versions


def needed_on(machine, lines):
    """Markers are settled here, as uv leaves platform_release empty, and would take a Jetson for a PC."""
    facts = {
        "platform_machine": machine.processor,
        "platform_release": machine.kernel,
        "python_version": machine.python,
        "python_full_version": f"{machine.python}.0",
        "sys_platform": "linux",
    }
    for requirement in map(Requirement, lines):
        if not requirement.marker or requirement.marker.evaluate(facts):
            requirement.marker = None
            if requirement.name.startswith("tensorrt-cu"):  # only this part of it is a wheel on PyPI
                requirement.name += "-bindings"
            yield str(requirement)


def named(versions, *starts):
    return {name for name in versions if name.startswith(starts)}


def nvidias(versions):
    return named(versions, "nvidia", "cuda", "tensorrt")


@pytest.mark.parametrize("machine", [PI_BOOKWORM, PI_TRIXIE, JETPACK_6, JETPACK_7, UBUNTU_22, NEWEST_PYTHON], ids=str)
def test_a_cpu_has_wheels_for_every_extra_and_torch_comes_only_with_export(resolve, device_extras, machine):
    lean, whole = (resolve(machine, "cpu", *device_extras, *more) for more in ([], ["export"]))
    assert named(lean, "onnxruntime") == named(whole, "onnxruntime") == {"onnxruntime"}
    assert not named(lean, "torch") and not nvidias(lean) and "torch" in whole


@pytest.mark.parametrize(
    ("machine", "extra", "cuda"),
    [(NEWEST_PYTHON, "gpu", 13), (NEWEST_PYTHON, "gpu-cu12", 12), (UBUNTU_22, "gpu", 12), (UBUNTU_22, "gpu-cu12", 12)],
    ids=str,
)
def test_a_pc_gets_one_onnxruntime_and_one_cuda(resolve, device_extras, machine, extra, cuda):
    versions = resolve(machine, extra, *device_extras)
    assert named(versions, "onnxruntime", "torch") == {"onnxruntime-gpu"}
    assert named(versions, "nvidia-cudnn", "tensorrt") == {f"nvidia-cudnn-cu{cuda}", f"tensorrt-cu{cuda}-bindings"}
    assert [versions[name].major for name in named(versions, "nvidia-cuda-runtime")] == [cuda]


def test_with_cuda_13_export_brings_no_second_cudnn(resolve):
    versions = resolve(NEWEST_PYTHON, "gpu", "export")
    assert named(versions, "onnxruntime", "nvidia-cudnn") == {"onnxruntime-gpu", "nvidia-cudnn-cu13"}
    assert versions["onnxruntime-gpu"] == resolve(NEWEST_PYTHON, "gpu")["onnxruntime-gpu"]


def test_jetpack_6_gets_numpy_1_and_keeps_its_own_onnxruntime(resolve, device_extras):
    for others in ([], device_extras):
        versions = resolve(JETPACK_6, "jetson", *others)
        assert versions["numpy"].release[:2] == (1, 26)
        assert not named(versions, "onnxruntime", "torch") and not nvidias(versions)


def test_jetpack_7_gets_an_onnxruntime_with_kernels_for_it(resolve, device_extras):
    versions = resolve(JETPACK_7, "jetson", *device_extras)
    assert named(versions, "onnxruntime", "torch") == {"onnxruntime-gpu"} and not nvidias(versions)
    assert versions["onnxruntime-gpu"] >= Version("1.32")


@pytest.mark.parametrize("machine", [JETPACK_6, JETPACK_7], ids=str)
def test_a_pcs_extras_replace_nothing_on_a_jetson(resolve, machine):
    assert resolve(machine, "gpu", "gpu-cu12") == resolve(machine)
