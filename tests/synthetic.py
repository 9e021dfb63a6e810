"""Seeded embeddings that behave like CLIP's: clusters that share a direction, and text that only roughly names them."""

import numpy as np


def unit(x):
    return (x / np.linalg.norm(x, axis=-1, keepdims=True)).astype("f")


def clustered(classes, frames, views=1, width=64, seed=0):
    """Text (classes, width), a stream (frames, views, width) and its labels."""
    random = np.random.default_rng(seed)

    def directions(*shape):
        return unit(random.normal(size=(*shape, width)))

    centres, labels = directions(classes), random.integers(min(classes, 12), size=frames)
    text = unit(directions() + 0.15 * centres + 0.05 * directions(classes))
    scenes = directions() + 0.5 * centres[labels] + 0.5 * directions(frames)
    return text, unit(scenes[:, None] + 0.3 * directions(frames, views)), labels


def domain(classes, frames, naming, bias, seed, width=512):
    """Text, frames and labels of one domain, with CLIP's geometry: frames vary along few directions, far from the text.

    `naming` is how much a name points to its class, and `bias` how much to what all the frames share.
    """
    random, shared = np.random.default_rng(seed), unit(np.random.default_rng(99).normal(size=(2, width)))
    look, centres, styles = (unit(random.normal(size=(count, width))) for count in (1, classes, 24))
    labels = random.integers(classes, size=frames)
    varied = 0.07 * random.normal(size=(frames, 24)) @ styles + 0.006 * random.normal(size=(frames, width))
    scenes = (
        0.7 * shared[0] + 0.55 * look + 0.22 * centres[labels] + 0.04 * random.normal(size=(frames, classes)) @ centres
    )
    names = naming * centres + 0.05 * random.normal(size=(classes, 24)) @ styles
    names += (0.1 + bias * np.linspace(-1, 1, classes)[:, None]) * look
    return unit(0.25 * shared[0] + 0.9 * shared[1] + names), unit(scenes + varied), labels
