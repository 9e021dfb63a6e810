"""Taking the mean error out of a graph's embeddings. It is small, but it favours the same classes in every frame."""

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from bpre.runtime.backends.libraries import onnxruntime
from bpre.runtime.cores import usable_cores


def remove_mean_error(model: onnx.ModelProto, exact: torch.nn.Module, images: torch.Tensor) -> onnx.ModelProto:
    """Append to `model` the shift that makes its mean embedding of `images` that of the `exact` encoder."""
    options = onnxruntime().SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime().InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    errors = [session.run(None, {"pixels": batch.numpy()})[0] - exact(batch).numpy() for batch in images.split(4)]
    graph = model.graph
    graph.node[-1].output[0] = "uncorrected"
    graph.initializer.append(numpy_helper.from_array(np.concatenate(errors).mean(0), "mean_error"))
    graph.node.append(helper.make_node("Sub", ["uncorrected", "mean_error"], ["corrected"]))
    graph.node.append(helper.make_node("LpNormalization", ["corrected"], ["embeddings"]))
    return model
