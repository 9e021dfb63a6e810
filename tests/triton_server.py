"""A real Triton on the CPU, from NVIDIA's PyTriton wheel. It listens for gRPC on the loopback interface alone.

That wheel has only the Python back end, which needs an older Python and NumPy 1. Both go into pytest's cache.
"""

import os
import platform
import secrets
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from filelock import FileLock
from servers import free_port, wait_for

PYTHON = "3.11"
WHEELS = ("nvidia-pytriton==0.7.0", "numpy==1.26.4", "onnxruntime==1.23.2")


def install(cache):
    """The prefix of an environment with Triton in it."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("micromamba"):
        pytest.skip("Triton is set up with micromamba, on x86-64 Linux")
    prefix = cache / "-".join((PYTHON, *WHEELS)).replace("=", "")
    with FileLock(f"{prefix}.lock"):
        if not (prefix / "installed").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            create = ["micromamba", "create", "-q", "-y", "--no-pyc", "-p", prefix, "-c", "conda-forge"]
            subprocess.run([*create, f"python={PYTHON}"], check=True)
            pip = [prefix / "bin" / "python", "-I", "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
            subprocess.run([*pip, *WHEELS], check=True)
            home = _home(prefix)
            shutil.copy(home / "python_backend_stubs" / PYTHON / "triton_python_backend_stub", home / "backends/python")
            (home / "backends" / "onnxruntime").mkdir()
            (prefix / "installed").touch()
        shutil.copy(Path(__file__).with_name("triton_onnx_backend.py"), _home(prefix) / "backends/onnxruntime/model.py")
    return prefix


def _home(prefix):
    return prefix / "lib" / f"python{PYTHON}" / "site-packages" / "pytriton" / "tritonserver"


class TritonServer:
    """It keeps its port over a restart. `options` are more of tritonserver's."""

    def __init__(self, prefix, models, folder, *options):
        self.port, self.models, self.faults, self._log = free_port(), models, folder / "faults", folder / "triton.log"
        self.device = f"triton://127.0.0.1:{self.port}"
        self._prefix, self._options, self._process = prefix, options, None
        self._memory = f"bpre-test-{secrets.token_hex(8)}"
        self.faults.mkdir(exist_ok=True)

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()

    def start(self):
        home = _home(self._prefix)
        command = [home / "bin" / "tritonserver", f"--model-repository={self.models}", "--disable-auto-complete-config"]
        command += ["--grpc-address=127.0.0.1", f"--grpc-port={self.port}", "--allow-http=0", "--allow-metrics=0"]
        command += ["--allow-sagemaker=0", "--allow-vertex-ai=0", f"--backend-directory={home / 'backends'}"]
        command += [f"--backend-config=python,shm-region-prefix-name={self._memory}", *self._options]
        environment = {"PYTHONHOME": self._prefix, "LD_LIBRARY_PATH": self._prefix / "lib", "FAULTS": self.faults}
        environment |= {"PATH": os.defpath, "OPENBLAS_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
        with self._log.open("w") as log:
            self._process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
        wait_for(self._has_started, 120)
        return self

    def signal(self, number):
        """To it and the interpreters that it has started."""
        os.killpg(self._process.pid, number)

    def kill(self):
        if self._process:
            with suppress(ProcessLookupError):
                self.signal(signal.SIGKILL)
            self._process.wait()
        self._process = None
        for left in Path("/dev/shm").glob(f"{self._memory}*"):
            left.unlink()

    def mend(self):
        """Undo whatever a test has done to it."""
        for fault in self.faults.iterdir():
            fault.unlink()
        self.signal(signal.SIGCONT) if self._process else self.start()

    def batches(self):
        """How many times the image encoder has run, by the size of its batch."""
        from tritonclient.grpc import InferenceServerClient

        with InferenceServerClient(f"127.0.0.1:{self.port}", channel_args=[("grpc.enable_http_proxy", 0)]) as client:
            (model,) = (each for each in client.get_inference_statistics().model_stats if "image" in each.name)
        return {each.batch_size: each.compute_infer.count for each in model.batch_stats}

    def _has_started(self):
        assert self._process.poll() is None, self._log.read_text()
        return "Started GRPCInferenceService" in self._log.read_text()
