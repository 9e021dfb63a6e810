"""bpre beside its peers on this CPU, as ratios in one run. Prints the tables of docs/speed.md.

    pip install openvino
    python benchmarks/peers.py IMAGES --model DIR [--model DIR...] [--prompts CuPL.json]

The peers are timed on the encoder alone, from a ready tensor. bpre is timed from the file to the answer, adapting.
Contestants take turns over several rounds, so that a slow minute costs them all alike, and each keeps its median.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bpre.runtime.backends.libraries import onnxruntime

ort = onnxruntime()  # before anything else imports it, so that its telemetry stays off
sys.modules["openvino_telemetry"] = None  # and OpenVINO's

import numpy as np
import openvino
import torch
from onnxruntime.quantization import quantize_dynamic

from bpre.cli.benchmark.pytorch import open_clip_transform
from bpre.export.graph import to_onnx
from bpre.export.weights import load_clip
from bpre.models.reference import ReferenceBpre
from bpre.runtime import Classifier
from bpre.runtime.classes import read_classes
from bpre.runtime.cores import usable_cores
from bpre.runtime.imaging.pictures import read_image
from bpre.runtime.learning.adapter import Adapter
from bpre.runtime.learning.method import METHODS, Method
from bpre.runtime.model.encoders import encode_tokens
from bpre.runtime.model.tokenizer import Tokenizer
from bpre.runtime.sources.files import image_files

CLASSES = [f"thing {number}" for number in range(100)]
WARM_UP = 4


def milliseconds(function, items):
    for item in items[:WARM_UP]:
        function(item)
    start = time.perf_counter()
    for item in items:
        function(item)
    return 1000 * (time.perf_counter() - start) / len(items)


def command_milliseconds(model, files):
    """From one JSON line of a real `bpre run` to the next, over the same files."""
    command = [sys.executable, "-m", "bpre.cli", "run", *files[:WARM_UP], *files, "--model", model, "--device", "cpu"]
    with subprocess.Popen(
        [*command, "--classes", ",".join(CLASSES)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        times = [time.perf_counter() for _ in process.stdout]
    assert process.returncode == 0 and len(times) == WARM_UP + len(files)
    return 1000 * (times[-1] - times[WARM_UP - 1]) / len(files)


def peers(clip, folder):
    """Each peer's encoder, as a function of a normalised image (1, 3, size, size)."""
    plain, int8 = folder / "plain.onnx", folder / "int8.onnx"
    example = torch.zeros(1, 3, 224, 224)
    model = to_onnx(clip.visual, {"image": (example, example.shape)}, ["embedding"])
    del model.graph.value_info[:]  # the quantiser infers its own
    plain.write_bytes(model.SerializeToString())
    quantize_dynamic(plain, int8, op_types_to_quantize=["MatMul", "Gemm"], per_channel=True)

    def in_torch(bf16):
        def encode(image):
            with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=bf16):
                return clip.visual(torch.from_numpy(image)).float().numpy()

        return encode

    def in_onnxruntime(path):
        options = ort.SessionOptions()
        options.intra_op_num_threads = usable_cores()
        session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda image: session.run(None, {"image": image})[0]

    def in_openvino(precision):
        hints = {"INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY"}
        request = openvino.Core().compile_model(plain, "CPU", hints).create_infer_request()
        return lambda image: request.infer([image])[0]

    return {
        "open_clip fp32": in_torch(False),
        "open_clip bf16 autocast": in_torch(True),
        "onnxruntime fp32, plain export": in_onnxruntime(plain),
        "onnxruntime dynamic int8, plain export": in_onnxruntime(int8),
        "OpenVINO bf16, plain export": in_openvino("bf16"),
    }


def unit(rows):
    rows = np.concatenate(rows)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def frames_table(clip, classifiers, files, rounds):
    transform = open_clip_transform(classifiers[0].model.bundle.image)
    tensors = [transform(read_image(file, 1 << 16))[None].numpy() for file in files]
    with tempfile.TemporaryDirectory() as folder:
        encoders = peers(clip, Path(folder))
    embeddings = {name: unit([encode(image) for image in tensors]) for name, encode in encoders.items()}
    timers = {name: lambda encode=encode: milliseconds(encode, tensors[:20]) for name, encode in encoders.items()}

    reference = ReferenceBpre(
        torch.tensor(np.array(classifiers[0].learner.adapter.read("text"))), Method("bpre").resolve()
    )
    name = "open_clip fp32 and BPRE by autograd, from the file"
    embeddings[name] = embeddings["open_clip fp32"]
    timers[name] = lambda: milliseconds(
        lambda file: reference.step(clip.visual(transform(read_image(file, 1 << 16))[None])), files[:10]
    )
    for each in classifiers:
        label = f"bpre {each.model.encoder.precision}{' --fast' * each.model.encoder.variant.fast}"
        mine = {
            f"{label}: encoder alone": lambda each=each: milliseconds(each.embed, [*map(each.prepare, files)]),
            f"{label}: `classify(path)`": lambda each=each: milliseconds(each.classify, files),
            f"{label}: `bpre run`, file to JSON line": lambda each=each: command_milliseconds(
                each.model.bundle.folder, files
            ),
        }
        timers |= mine
        embeddings |= dict.fromkeys(mine, unit([np.array(each.embed(file)) for file in files]))

    laps = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            time.sleep(0.3)  # the last contestant's threads stop spinning
            laps[name].append(timer())
    times = {name: statistics.median(values) for name, values in laps.items()}
    cosines = {name: (found * embeddings["open_clip fp32"]).sum(1) for name, found in embeddings.items()}
    best = min((name for name in encoders if cosines[name].mean() >= 0.998), key=times.get)
    print(f"| | ms | range | speed against {best} | cosine, mean / worst |\n|---|---|---|---|---|")
    for name, ms in times.items():
        spread, fidelity = f"{min(laps[name]):.1f} to {max(laps[name]):.1f}", cosines[name]
        print(
            f"| {name} | {ms:.1f} | {spread} | {times[best] / ms:.2f}x | {fidelity.mean():.4f} / {fidelity.min():.4f} |"
        )


def steps_table(classifier, files):
    """Each step is timed straight after the encoder, which leaves the caches cold, as in a stream."""
    print("\n| method | 100 classes | 1,000 classes |\n|---|---|---|")
    prepared, width = [classifier.prepare(file) for file in files[:30]], classifier.model.bundle.width
    for method in METHODS:
        cells = []
        for classes in (100, 1000):
            adapter = Adapter(np.random.default_rng(0).normal(size=(classes, width)).astype("f"), method=method)
            laps = []
            for frame in prepared:
                start = time.perf_counter()
                embedding = classifier.embed(frame)
                middle = time.perf_counter()
                adapter.step(embedding)
                laps.append((middle - start, time.perf_counter() - middle))
            encode, step = np.median(laps, axis=0)
            cells.append(f"{1000 * step:.2f} ms, {step / (encode + step):.1%} of a frame")
        print(f"| {method} | {' | '.join(cells)} |")


def text_line(clip, classifier, path):
    prompts = [prompt for group in read_classes(path).prompts for prompt in group]
    bundle, start = classifier.model.bundle, time.perf_counter()
    ids = Tokenizer(bundle).encode(prompts)
    encode_tokens(bundle, [classifier.model.backend], ids)
    middle = time.perf_counter()
    with torch.inference_mode():
        for batch in torch.tensor([bundle.text.padded(row, bundle.text.context_length) for row in ids]).split(64):
            clip.encode_text(batch)
    ours, theirs = middle - start, time.perf_counter() - middle
    print(f"\n{len(prompts):,} prompts: bpre {ours:.1f} s, open_clip {theirs:.1f} s, {theirs / ours:.1f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", help="a folder of images")
    parser.add_argument("--model", action="append", required=True, help="bundles of one backbone")
    parser.add_argument("--prompts", help="a class file with descriptions, to time the text encoder")
    parser.add_argument("--frames", type=int, default=80)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    torch.set_num_threads(usable_cores())
    files = list(image_files(arguments.images))
    files = random.Random(0).sample(files, min(len(files), arguments.frames))
    classifiers = [Classifier(model, CLASSES, device="cpu") for model in arguments.model]
    clip = load_clip(classifiers[0].model.bundle.backbone)
    print(
        f"{usable_cores()} cores, onnxruntime {ort.__version__}, OpenVINO {openvino.__version__}, {torch.__version__}\n"
    )
    frames_table(clip, classifiers, files, arguments.rounds)
    steps_table(classifiers[0], files)
    if arguments.prompts:
        text_line(clip, classifiers[0], arguments.prompts)


if __name__ == "__main__":
    main()
