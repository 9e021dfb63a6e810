"""Videos made from the sample photos, and ways to compare pictures."""

from fractions import Fraction

from PIL import Image, ImageChops, ImageStat

from bpre.runtime.imaging.framing import WHOLE, Framing, fit_image
from bpre.runtime.imaging.pictures import read_image

STRETCH = Framing(fit="stretch")


def photo(path, size=(320, 240)):
    with Image.open(path) as image:
        return image.convert("RGB").resize(size, Image.Resampling.BICUBIC)


def view(image, size=224, framing=WHOLE, **options):
    return fit_image(read_image(image, size, framing, **options), size, framing)


def distance(first, second):
    """The mean difference of two pictures, in levels of 255."""
    assert first.size == second.size
    return sum(ImageStat.Stat(ImageChops.difference(first, second)).mean) / 3


def write_video(path, images, *, rate=10, codec="libx264", gop=5, rotation=None, aspect=None, options=None):
    import av

    with av.open(f"file:{path}", "w", container_options=options) as container:
        quality = {"preset": "ultrafast", "crf": "12"} if codec.startswith("libx26") else {}
        stream = container.add_stream(codec, rate, {"g": str(gop), "threads": "1", **quality})
        stream.codec_context.width, stream.codec_context.height = images[0].size
        if rotation:
            stream.set_display_rotation(*rotation[:1], hflip=rotation[1])
        if aspect:
            stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
    return path
