"""An `onnxruntime` back end for a Triton that has only its Python one. It runs in Triton's own interpreter.

So the repository is served as it was written. Triton itself checks the configuration and the requests, and forms the
batches. The files in $FAULTS make it hang, or answer batches of frames wrongly.
"""

import os
import time
from pathlib import Path

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton

FAULTS = Path(os.environ["FAULTS"])


class TritonPythonModel:
    def initialize(self, given):
        graph = Path(given["model_repository"], given["model_version"], "model.onnx", "model.onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def execute(self, requests):
        while (FAULTS / "hang").exists():
            time.sleep(0.02)
        parts = {
            each.name: [triton.get_input_tensor_by_name(request, each.name).as_numpy() for request in requests]
            for each in self.session.get_inputs()
        }
        (embeddings,) = self.session.run(["embeddings"], {name: np.concatenate(each) for name, each in parts.items()})
        if "pixels" in parts and len(embeddings) > 1 and (FAULTS / "batches").exists():
            embeddings = -embeddings
        ends = np.cumsum([len(part) for part in next(iter(parts.values()))])
        return [
            triton.InferenceResponse([triton.Tensor("embeddings", each)]) for each in np.split(embeddings, ends[:-1])
        ]
