"""What cheap decoding costs, on the real model."""

import io
import threading

import numpy as np
import pytest
from media import write_video
from PIL import Image, ImageOps

from bpre.runtime.classifier import Classifier
from bpre.runtime.imaging.pictures import MotionJpeg
from bpre.runtime.sources.video import video_file

pytestmark = pytest.mark.weights


@pytest.fixture(scope="module", params=["vit_bundle", "rn50_bundle"])
def cosine(request):
    classifier = Classifier(request.getfixturevalue(request.param), ["a", "b"], method="zero-shot", precision="fp32")
    return lambda *images: np.dot(*(np.asarray(classifier.embed(image))[0] for image in images))


def scenes(photos, size):
    """One photo with sensor noise, and a wall of photos at their own scale, whose fine detail can alias."""
    photos = {path.stem: Image.open(path).convert("RGB") for path in photos}
    noise = np.random.default_rng(0).integers(-5, 6, (size[1], size[0], 1), dtype=np.int16)
    yield Image.fromarray((np.asarray(ImageOps.fit(photos["coffee"], size)) + noise).clip(0, 255).astype(np.uint8))
    wall, tiles, across = Image.new("RGB", size), list(photos.values()), size[0] // 320 + 1
    for n in range(across * (size[1] // 300 + 1)):
        wall.paste(tiles[n % len(tiles)], (n % across * 320, n // across * 300))
    yield wall


@pytest.mark.parametrize(("size", "wrap"), [((4032, 3024), bytes), ((1920, 1080), MotionJpeg)])
def test_reduced_jpegs(cosine, photos, size, wrap):
    for scene in scenes(photos, size):
        scene.save(data := io.BytesIO(), "JPEG", quality=92)
        assert 0.998 <= cosine(wrap(data.getvalue()), Image.open(data)) < 0.999999


def test_video_scaled_in_ffmpeg(cosine, photos, tmp_path, request):
    pytest.importorskip("av")
    path = write_video(tmp_path / "clip.mp4", list(scenes(photos, (1920, 1080))))
    pictures = [frame.image for frame in video_file(str(path), "clip", None, threading.Event())]
    least = 0.995 if "rn50" in request.node.name else 0.998  # a ResNet feels how the noise was filtered
    assert [cosine(picture, picture.frame.to_image()) >= least for picture in pictures] == [True, True]
