"""The images and prompts on which a bundle is checked, and the images on which int8 is calibrated."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw

from bpre.export import PHOTOS
from bpre.export.weights import Clip
from bpre.models.backbones import Backbone
from bpre.runtime.imaging.framing import fit_image
from bpre.runtime.imaging.pictures import read_image
from bpre.runtime.model.bundle import TextNeeds

PROMPTS = (
    "cat",
    "a photo of a cat.",
    "a centered satellite photo of a river.",
    "Crème brûlée, 寿司 & 2 cups of coffee!",
    "A night-time security camera's view of a wide steel gate that stands half open, with a delivery van behind it.",
)


def photo(name: str, size: int) -> np.ndarray:
    return np.asarray(fit_image(read_image(PHOTOS / f"{name}.jpg", size), size))


def probe_images(size: int) -> torch.Tensor:
    """Few, as a device runs them at its first start: colour, grey, a texture, night and glare."""
    images = [photo(name, size) for name in ("cat", "astronaut", "photographer", "gravel")]
    images += [photo("rocket", size) // 4, np.minimum(photo("coffee", size), 127) * 2]
    return torch.from_numpy(np.stack(images))


def extreme_images(size: int) -> torch.Tensor:
    """Black, white, a chessboard and noise, which push activations further than photos do."""
    squares = np.indices((size, size, 3))[:2] // 4
    noise = np.random.default_rng(0).integers(2, size=(size, size, 3))
    return torch.from_numpy(255 * np.stack([0 * noise, 0 * noise + 1, squares.sum(0) % 2, noise]).astype(np.uint8))


def image_probes(clip: Clip, backbone: Backbone) -> dict[str, torch.Tensor]:
    """The probes of the image encoder, with the answers of open_clip itself."""
    pixels = probe_images(clip.visual.image_size[0])
    image = ((pixels / 255 - torch.tensor(backbone.mean)) / torch.tensor(backbone.std)).permute(0, 3, 1, 2)
    return {"pixels": pixels, "image_embeddings": clip.encode_image(image, normalize=True)}


def text_probes(clip: Clip, needs: TextNeeds, prompts: Sequence[Sequence[int]]) -> dict[str, torch.Tensor]:
    """The same for the text encoder, from the ids of `PROMPTS`."""
    tokens = torch.tensor([needs.padded(ids, needs.context_length) for ids in prompts])
    ends = torch.tensor([len(needs.as_read(ids)) - 1 for ids in prompts])
    return {"tokens": tokens.int(), "ends": ends.int(), "text_embeddings": clip.encode_text(tokens, normalize=True)}


def calibration_images(size: int, count: int) -> torch.Tensor:
    """Seeded variations of the photos that cover what cameras see: close-ups, clutter, print, tints and night."""
    random = np.random.default_rng(0)
    photos = [read_image(path, 4 * size) for path in sorted(PHOTOS.glob("*.jpg"))]

    def crop(image: Image.Image, side: int, smallest: float) -> Image.Image:
        span = min(image.size) * smallest ** random.random()
        left, top = (random.uniform(0, extent - span) for extent in image.size)
        return image.resize((side, side), Image.Resampling.BICUBIC, (left, top, left + span, top + span))

    images = []
    for index in range(count):
        kind = index % 8
        image = crop(photos[index % len(photos)], size, 0.1 if kind in (3, 7) else 0.5)
        if kind in (1, 4):
            image.paste((int(random.choice([0, 128, 255, 255])),) * 3, (0, 0, size, size))
        if kind in (1, 5):
            for side in random.integers(size // 4, size * 2 // 3, 4).tolist():
                piece = crop(photos[random.integers(len(photos))], side, 0.5)
                left, top = random.integers(size - side, size=2).tolist()
                image.paste(piece, (left, top))
        if kind == 4:
            _scribble(image, random)
        pixels: np.ndarray = np.asarray(image, np.float32)
        if kind in (2, 3, 7):
            contrast = random.uniform(1, 1.5) if kind == 2 else random.uniform(0.3, 1.2)
            pixels = (pixels.mean() + (pixels - pixels.mean()) * contrast) * random.uniform(0.6, 1.3, 3)
        if kind == 6:
            pixels = pixels * 0.2 + random.normal(0, 3, pixels.shape)
        images.append(pixels.clip(0, 255).round().astype(np.uint8))
    return torch.from_numpy(np.stack(images))


def _scribble(image: Image.Image, random: np.random.Generator) -> None:
    """Hard edges and flat colours, as signs, screens and a camera's own captions have."""
    pen = ImageDraw.Draw(image)
    for _ in range(10):
        left, right, top, bottom = np.sort(random.integers(image.width, size=(2, 2))).flatten().tolist()
        ink, paint = (tuple(colour) for colour in random.integers(256, size=(2, 3)).tolist())
        shape = pen.ellipse if random.random() < 0.5 else pen.rectangle
        shape((left, top, right, bottom), paint if random.random() < 0.3 else None, ink, int(random.integers(1, 4)))
        pen.line((left, bottom, right, top), "black")
        pen.text((left, top), "Gate 2 12:47", ink, font_size=int(random.integers(8, 30)))
