"""Checking an image, and making it fit a teacher."""

import math
import re
from io import BytesIO

import simplejpeg
from PIL import Image, ImageOps, UnidentifiedImageError
from pydantic import Field

from distill.settings import Settings
from distill.sources.images import ImageFault

_EXIF_ORIENTATION = 0x0112
_APP1 = re.compile(b"\xff\xe1")  # the marker of EXIF and XMP, where a rotation would stand


class ImageSettings(Settings):
    max_pixels: int = Field(default=1024 * 1024, ge=64 * 64)
    """A larger image is scaled down."""
    min_side_px: int = Field(default=32, ge=1)
    """A narrower image is padded with white. The teachers' processors refuse a side under 28."""
    max_aspect_ratio: int = Field(default=100, ge=1)
    """A thinner image is padded with white. The teachers' processors refuse a ratio over 200."""


def as_jpeg(data: bytes, settings: ImageSettings) -> bytes:
    """An upright JPEG within the limits. One that is so already is verified, and returned as it is."""
    if not data:
        raise ImageFault("empty_image", "the file is empty")
    if _plainly_sound(data, settings):
        return data
    try:
        with Image.open(BytesIO(data)) as image:
            size = image.size
            scale = min(1.0, math.sqrt(settings.max_pixels / (size[0] * size[1])))
            sound = image.format == "JPEG" and image.mode in ("RGB", "L") and _upright(image)
            if sound and scale == 1 and _padded_size(size, settings) == size:
                image.draft("L", (1, 1))  # an eighth of the size still reads every byte
                image.load()
                return data
            image.draft(None, _scaled(size, scale))
            return _encoded(_on_white(ImageOps.exif_transpose(image)), settings)
    except UnidentifiedImageError:
        raise ImageFault("unreadable_image", "not an image") from None
    except Exception as error:  # Pillow's decoders raise many kinds, and one bad file must not end a run
        raise ImageFault("unreadable_image", str(error)) from None


def _plainly_sound(data: bytes, settings: ImageSettings) -> bool:
    """The common case, at two thirds of Pillow's cost. Whatever is in doubt is left to Pillow."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        fits = width * height <= settings.max_pixels and _padded_size((width, height), settings) == (width, height)
        if not fits or colours not in ("YCbCr", "Gray") or _APP1.search(data):
            return False
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, min_factor=8)
    except (ValueError, KeyError):
        return False
    return True


def _upright(image: Image.Image) -> bool:
    # Some vLLM versions apply the EXIF rotation and some do not, so it is done here.
    return not ("exif" in image.info or "xmp" in image.info) or image.getexif().get(_EXIF_ORIENTATION, 1) in (0, 1)


def _on_white(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):
        image = image.convert("I").point(lambda value: value / 257).convert("L")
    if not image.has_transparency_data:
        return image.convert("RGB")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def _encoded(image: Image.Image, settings: ImageSettings) -> bytes:
    area = math.prod(_padded_size(image.size, settings))
    if area > settings.max_pixels:
        image = image.resize(_scaled(image.size, math.sqrt(settings.max_pixels / area)), Image.Resampling.LANCZOS)
    canvas = Image.new("RGB", _padded_size(image.size, settings), "white")
    canvas.paste(image, ((canvas.width - image.width) // 2, (canvas.height - image.height) // 2))
    buffer = BytesIO()
    canvas.save(buffer, "JPEG", quality=95)
    return buffer.getvalue()


def _scaled(size: tuple[int, int], scale: float) -> tuple[int, int]:
    return max(1, int(size[0] * scale)), max(1, int(size[1] * scale))


def _padded_size(size: tuple[int, int], settings: ImageSettings) -> tuple[int, int]:
    least = max(settings.min_side_px, math.ceil(max(size) / settings.max_aspect_ratio))
    return max(size[0], least), max(size[1], least)
