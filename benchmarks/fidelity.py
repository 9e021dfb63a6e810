"""How closely bundles' CPU image encoders follow fp32 on a whole data set, from the image files on.

    python benchmarks/fidelity.py SET.npz IMAGES MODEL [MODEL ...] [--exact] [--fit crop] [--template "a photo of {}."]

SET.npz holds `files` (paths under IMAGES), `labels`, `text` (the class prototypes) and the reference `embeddings`.
--fit must be the one that those embeddings were made with. For a backbone other than the file's, give --exact, and a
--template for the names in its `classes`.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

from bpre.cli.benchmark.compare import loss
from bpre.cli.evaluation.orders import unit
from bpre.runtime import Classifier
from bpre.runtime.backends.cpu import CPU
from bpre.runtime.imaging.framing import FITS, Framing, fit_image
from bpre.runtime.imaging.pictures import read_image
from bpre.runtime.model.bundle import Bundle
from bpre.runtime.model.encoders import ImageEncoder


def encode(encoders, paths, framing):
    """Each encoder's embeddings of the files, and its median CPU time in milliseconds."""
    size = encoders[0].pixels.shape[1]
    embeddings, seconds = [[] for _ in encoders], [[] for _ in encoders]
    for path in paths:
        pixels = fit_image(read_image(path, size, framing), size, framing).tobytes()
        for encoder, found, spent in zip(encoders, embeddings, seconds, strict=True):
            encoder.pixels.write(pixels)
            start = time.process_time()
            encoder.run()
            spent.append(time.process_time() - start)
            found.append(np.asarray(encoder.embeddings.read())[0])
    return list(unit(np.array(embeddings))), [1000 * float(np.median(spent)) for spent in seconds]


def compare(found, reference, text, labels):
    cosines = (found * reference).sum(1)
    figures = {
        "mean_cosine": cosines.mean(),
        "worst_cosine": cosines.min(),
        "reference_accuracy": 100 * ((reference @ text.T).argmax(1) == labels).mean(),
        **loss(found, reference, text, labels),
    }
    return {name: round(float(value), 4) for name, value in figures.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--exact", action="store_true", help="take the first model's fp32 graph as the reference")
    parser.add_argument("--fit", choices=FITS, help="by default, the first model's")
    parser.add_argument("--template", help="make the prototypes with the first model")
    parser.add_argument("--limit", type=int, help="only the first images")
    parser.add_argument("--save", type=Path, help="keep the embeddings (models, images, width) in this .npy file")
    options = parser.parse_args()

    data, chosen = np.load(options.data), slice(options.limit)
    text = data["text"]
    if options.template:
        text = Classifier(options.models[0], data["classes"].tolist(), templates=[options.template]).learner.text
    bundles = [Bundle.open(model) for model in options.models]
    encoders = [ImageEncoder(bundle, CPU) for bundle in bundles]
    if options.exact:
        encoders.append(ImageEncoder(bundles[0], CPU, precision="fp32"))
    framing = Framing(fit=options.fit or bundles[0].image.fit)
    embeddings, times = encode(encoders, [options.images / file for file in data["files"][chosen]], framing)
    if options.save:
        np.save(options.save, embeddings)
    reference = embeddings[-1] if options.exact else unit(data["embeddings"][chosen])
    for model, encoder, found, spent in zip(options.models, encoders, embeddings, times, strict=False):
        figures = compare(found, reference, unit(np.array(text)), data["labels"][chosen])
        print(json.dumps({"model": model, "graph": encoder.variant.file, **figures, "cpu_ms": round(spent, 1)}))


if __name__ == "__main__":
    main()
