"""A Pillow image as a viewer shows it: cropped, upright, and in sRGB."""

from PIL import ExifTags, Image

from bpre.runtime.imaging.colour import coded_profile, to_srgb
from bpre.runtime.imaging.deep_grey import eight_bits
from bpre.runtime.imaging.jpeg import load_jpeg
from bpre.runtime.imaging.limits import check_pixels
from bpre.runtime.imaging.tags import read_tags

JPEG_FORMATS = ("JPEG", "MPO")
UPRIGHT = {  # by EXIF orientation; from 5 on, width and height trade places
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_orientation(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # damaged metadata is no reason to refuse good pixels
        return 1
    return orientation if orientation in UPRIGHT else 1


def upright_rgb(image: Image.Image, exact_pixels: int) -> Image.Image:
    """An RGB JPEG of up to `exact_pixels` keeps its numbers whatever its profile says, as it does in open_clip."""
    check_pixels(*image.size)
    tags, is_jpeg = read_tags(image), image.format in JPEG_FORMATS
    if is_jpeg and getattr(image, "tile", None) and getattr(image, "fp", None):
        pixels = load_jpeg(image)
    else:
        image.load()  # before the orientation is read, as the TIFF decoder turns the image itself and drops the tag
        pixels = image
    profile = image.info.get("icc_profile") or (coded_profile(*tags.colour_codes) if tags.colour_codes else None)
    if is_jpeg and image.mode == "RGB" and image.width * image.height <= exact_pixels:
        profile = None
    rgb = _rgb(pixels.crop(tags.crop) if tags.crop else pixels, profile)
    if (orientation := read_orientation(image)) != 1:
        rgb = rgb.transpose(UPRIGHT[orientation])
    if rgb is not image:
        rgb.info = {}  # so that it is not turned or converted a second time
    return rgb


def _rgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """On white where the image is transparent."""
    if image.mode.startswith(("I", "F")):
        return eight_bits(image).convert("RGB")
    if image.has_transparency_data:
        colours, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(to_srgb(colours.convert("RGB"), profile) if profile else colours, mask=colours)
        return image
    if image.mode == "CMYK":
        image, profile = to_srgb(image, profile), None
    return to_srgb(image if image.mode == "RGB" else image.convert("RGB"), profile)
