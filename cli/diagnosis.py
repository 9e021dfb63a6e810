"""The facts of an installation, and the known ways in which they fail to fit together."""

import contextlib
import importlib.metadata
import platform
import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bpre.runtime.backends import cuda_runtime
from bpre.runtime.backends.choose import BACKENDS, choose_backend
from bpre.runtime.backends.libraries import onnxruntime, release, tensorrt
from bpre.runtime.cores import usable_cores
from bpre.runtime.errors import BpreError

TEGRA_RELEASE = Path("/etc/nv_tegra_release")
JETPACK_6_INDEX = "https://pypi.jetson-ai-lab.io/jp6/cu126"
JETPACK_CUDA = {6: 12, 7: 13}
ONNXRUNTIMES = ("onnxruntime", "onnxruntime-gpu")  # they own the same files
TENSORRTS = {"tensorrt-cu12": 12, "tensorrt-cu13": 13}
CUDNNS = ("nvidia-cudnn-cu12", "nvidia-cudnn-cu13")  # so do these
PACKAGES = ("bpre", "numpy", *ONNXRUNTIMES, "tensorrt", *TENSORRTS, *CUDNNS, "tritonclient", "grpcio")
TRITON = "triton"  # stands for a server among the devices, as a report must not hold its address
NUMPY_1 = 'pip install "numpy>=1.26,<2"'
DEVICE_FILES = Path("/dev")
TURING = (7, 5)  # the oldest compute capability that CUDA 13 and today's TensorRT serve
JETSON_CAPABILITIES = ((8, 7), (11, 0))  # Orin and Thor
WITHOUT_JETSON_KERNELS = ((1, 29), (1, 30), (1, 31))  # of PyPI's onnxruntime-gpu


@dataclass(frozen=True)
class Facts:
    python: str
    system: str
    cores: int
    jetson_linux: str | None
    jetpack: int | None
    driver_cuda: tuple[int, int] | None
    gpu: str | None
    compute_capability: tuple[int, int] | None
    uvm_missing: bool  # a PC's driver was loaded without its nvidia-uvm module
    packages: dict[str, str]
    onnxruntime: str | None  # None if it does not load
    onnxruntime_cuda: int | None  # None in a CPU-only build
    missing_libraries: list[str]
    live_providers: list[str]
    tensorrt: str | None
    obstacles: dict[str, str | None]  # for each device, why it is not live


class Problem(NamedTuple):
    cause: str
    fix: list[str]  # commands


def examine(server: str | None = None) -> Facts:
    """`server` is a Triton device to try as well."""
    # First, as starting CUDA loads the module where this user may do so.
    uvm_missing = (DEVICE_FILES / "nvidiactl").exists() and not (DEVICE_FILES / "nvidia-uvm").exists()
    obstacles = {name: backend.obstacle() for name, backend in reversed(BACKENDS.items())}
    if server:
        obstacles[TRITON] = _why_not(server)
    packages = {}
    for name in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            packages[name] = importlib.metadata.version(name)
    major = cuda_runtime.built_for() if not obstacles["cpu"] else None
    try:
        tensorrt_version = tensorrt().__version__
    except BpreError:
        tensorrt_version = None
    jetson_linux, jetpack = _jetson()
    providers = {"cpu": "CPUExecutionProvider", "cuda": cuda_runtime.PROVIDER}
    return Facts(
        python=platform.python_version(),
        system=f"{platform.system()} {platform.machine()}",
        cores=usable_cores(),
        jetson_linux=jetson_linux,
        jetpack=jetpack,
        driver_cuda=cuda_runtime.driver_version(),
        gpu=None if obstacles["cuda"] else ", ".join(cuda_runtime.runtime().gpu),
        compute_capability=cuda_runtime.compute_capability(),
        uvm_missing=uvm_missing and not jetpack,
        packages=packages,
        onnxruntime=None if obstacles["cpu"] else onnxruntime().__version__,
        onnxruntime_cuda=major,
        missing_libraries=cuda_runtime.missing_libraries(major) if major else [],
        live_providers=[provider for name, provider in providers.items() if not obstacles[name]],
        tensorrt=tensorrt_version,
        obstacles=obstacles,
    )


def diagnose(facts: Facts) -> list[Problem]:
    if facts.jetpack and facts.jetpack not in JETPACK_CUDA:
        return [Problem("This JetPack is too old for the GPU. Flash JetPack 6.1 or later, or use --device cpu.", [])]
    return [*_driver(facts), *_cudnn(facts), *_onnxruntime(facts), *_tensorrt(facts)]


def _why_not(device: str) -> str | None:
    try:
        choose_backend(device)
    except BpreError as error:
        return str(error)
    return None


def _jetson() -> tuple[str | None, int | None]:
    """The release of Jetson Linux, and the major version of the JetPack that it belongs to."""
    with contextlib.suppress(OSError):
        if found := re.search(r"R(\d+) \(release\), REVISION: ([\d.]+)", TEGRA_RELEASE.read_text()):
            major = int(found[1])
            return f"{major}.{found[2]}", 4 + sum(major >= first for first in (34, 36, 38))
    return None, None


def _wanted_cuda(facts: Facts) -> int | None:
    """The major version of CUDA that suits this machine, or None where it has no GPU to use."""
    if facts.jetpack:
        return JETPACK_CUDA[facts.jetpack]
    if not facts.driver_cuda or facts.driver_cuda[0] < 12:
        return None
    return 12 if facts.python.startswith("3.10.") or _before_turing(facts) else min(facts.driver_cuda[0], 13)


def _before_turing(facts: Facts) -> bool:
    return (facts.compute_capability or TURING) < TURING


def _lacks_kernels(facts: Facts) -> bool:
    if not (facts.onnxruntime and facts.obstacles["cuda"]):
        return False
    if facts.compute_capability in JETSON_CAPABILITIES:
        return release(facts.onnxruntime) in WITHOUT_JETSON_KERNELS
    return _before_turing(facts) and facts.onnxruntime_cuda == 13


def _driver(facts: Facts) -> Iterator[Problem]:
    install = ["sudo apt install nvidia-l4t-cuda"] if facts.jetpack else ["sudo ubuntu-drivers install && sudo reboot"]
    if facts.onnxruntime_cuda and facts.obstacles["cuda"] and not facts.driver_cuda:
        cause = "There is no NVIDIA driver. A container needs --gpus all, or on a Jetson --runtime nvidia. On Ubuntu:"
        yield Problem(cause, install)
    elif facts.driver_cuda and facts.driver_cuda[0] < 12:
        yield Problem(f"The driver stops at CUDA {facts.driver_cuda[0]}, and bpre needs 12. On Ubuntu:", install)
    elif facts.uvm_missing:
        yield Problem(
            "CUDA needs the nvidia-uvm module, which was not loaded. A service has no right to load it.",
            ["sudo nvidia-modprobe -u -c=0", "echo nvidia-uvm | sudo tee /etc/modules-load.d/nvidia-uvm.conf"],
        )


def _cudnn(facts: Facts) -> Iterator[Problem]:
    if _before_turing(facts) and release(facts.packages.get("nvidia-cudnn-cu12", "9")) >= (9, 11):
        yield Problem("From 9.11 on, cuDNN has no kernels for this GPU.", ['pip install "nvidia-cudnn-cu12>=9,<9.11"'])
    if facts.onnxruntime_cuda and all(name in facts.packages for name in CUDNNS):
        yield Problem(
            "cuDNN is installed for both CUDA 12 and 13, and each overwrites the other. PyTorch brings its own, so "
            "export in another environment, and in this one:",
            [f"pip uninstall -y {' '.join(CUDNNS)}", f'pip install "nvidia-cudnn-cu{facts.onnxruntime_cuda}>=9,<10"'],
        )


def _onnxruntime(facts: Facts) -> Iterator[Problem]:
    """The first fault only, as installing afresh mends the later ones too."""
    wanted, built = _wanted_cuda(facts), facts.onnxruntime_cuda
    installed = [name for name in ONNXRUNTIMES if name in facts.packages]
    afresh = [f"pip uninstall -y {' '.join(installed)}"] if installed else []
    afresh += _install_onnxruntime(wanted, facts.jetpack)
    has_numpy_2 = release(facts.packages.get("numpy", "1")) >= (2,)
    if len(installed) > 1:
        yield Problem("Both onnxruntime and onnxruntime-gpu are installed, and each overwrites the other.", afresh)
    elif not facts.onnxruntime and facts.jetpack == 6 and "onnxruntime-gpu" in installed and has_numpy_2:
        yield Problem("JetPack 6's build of onnxruntime does not load with NumPy 2.", [NUMPY_1])
    elif not facts.onnxruntime:
        yield Problem("There is no onnxruntime that works: bpre needs 1.23 or later.", afresh)
    elif not built:
        if wanted:
            yield Problem("There is an NVIDIA GPU, but this onnxruntime is a CPU-only build.", afresh)
    elif facts.compute_capability and _lacks_kernels(facts):
        gpu = "compute capability {}.{}".format(*facts.compute_capability)
        yield Problem(f"onnxruntime {facts.onnxruntime} has no kernels for this GPU, of {gpu}.", afresh)
    elif wanted and facts.obstacles["cuda"] and (built > wanted or (facts.jetpack and built != wanted)):
        owner = "JetPack" if facts.jetpack else "the driver"
        yield Problem(f"onnxruntime is built for CUDA {built}, and {owner} has CUDA {wanted}.", afresh)
    elif facts.missing_libraries:
        names = ", ".join(
            f"cuDNN 9 ({name})" if name == cuda_runtime.CUDNN else name for name in facts.missing_libraries
        )
        same_build = f'pip install "onnxruntime-gpu[cuda,cudnn]=={facts.onnxruntime}"'
        yield Problem(f"Missing: {names}.", ["sudo apt install nvidia-jetpack" if facts.jetpack else same_build])
    elif wanted and facts.obstacles["cuda"]:
        yield _unusable_gpu(facts)


def _unusable_gpu(facts: Facts) -> Problem:
    cause = f"Everything is installed, but {facts.obstacles['cuda']}."
    if facts.jetpack:
        join = 'sudo usermod -aG video,render "$USER"'
        return Problem(f"{cause} To give this user the GPU, log in again after:", [join])
    return Problem(f"{cause} Check CUDA_VISIBLE_DEVICES, and that the driver sees the GPU:", ["nvidia-smi"])


def _install_onnxruntime(major: int | None, jetpack: int | None) -> list[str]:
    if jetpack == 6:
        return [NUMPY_1, f'pip install "onnxruntime-gpu>=1.23" --index-url {JETPACK_6_INDEX}']
    if jetpack:
        return ['pip install "onnxruntime-gpu>=1.32"']
    if major:
        return [f'pip install "onnxruntime-gpu[cuda,cudnn]{">=1.27" if major == 13 else ">=1.23,<1.27"}"']
    return ['pip install "onnxruntime>=1.23"']


def _tensorrt(facts: Facts) -> Iterator[Problem]:
    if not (wanted := _wanted_cuda(facts)) or _before_turing(facts):
        return
    why = facts.obstacles["tensorrt"] if not facts.obstacles["cuda"] else None
    if facts.jetpack:
        if why and "libnvdla_compiler" in why and facts.jetpack == 6:
            cause = "TensorRT needs the DLA compiler, which this image lacks. For a container, install it on the host:"
            yield Problem(cause, ["sudo apt install nvidia-l4t-dla-compiler && sudo ldconfig"])
        elif why or not facts.tensorrt:
            fix = ["sudo apt install nvidia-jetpack python3-libnvinfer"]
            if sys.prefix != sys.base_prefix:
                fix.append(f"/usr/bin/python3 -m venv --system-site-packages {shlex.quote(sys.prefix)}")
            yield Problem("Python cannot use JetPack's TensorRT, which must be 10.3 (JetPack 6.1) or later.", fix)
        return
    major = wanted if facts.obstacles["cuda"] else facts.onnxruntime_cuda
    installed = [name for name in TENSORRTS if name in facts.packages]
    parts = ["tensorrt", *(name + part for name in installed for part in ("", "-libs", "-bindings"))]
    afresh = [f"pip uninstall -y {' '.join(parts)}"] if installed else []
    afresh.append(f'pip install "tensorrt-cu{major}>=10.3,<12"')
    if others := [TENSORRTS[name] for name in installed if TENSORRTS[name] != major]:
        yield Problem(f"TensorRT is built for CUDA {others[0]}, and the rest needs CUDA {major}.", afresh)
    elif why or not facts.tensorrt:
        yield Problem(f"{why or 'There is no TensorRT that works'}. It is optional: --device cuda needs none.", afresh)
