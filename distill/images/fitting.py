"""Checking an image, and making it fit a teacher."""

import math
import re
import struct
import warnings
from contextlib import suppress
from io import BytesIO

import simplejpeg
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from distill.core.records import Fault
from distill.core.teacher_settings import ImageSettings

MAX_PIXELS = 160_000_000  # just under the size at which Pillow refuses, and above the one at which it warns
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Photoshop writes megabytes of editing history into a PNG, and Pillow refuses the file at one.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 32 << 20)

# Pillow knows many more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
_EXIF_ORIENTATION, _TIFF_PHOTOMETRIC = 0x0112, 262
_BAD_EXIF = (SyntaxError, ValueError, struct.error)
_DAMAGED = re.compile(r"[Pp]remature end|bad (?:Huffman|arithmetic) code|instead of RST|\d{4,} extraneous .* 0xd9")
_APP1 = re.compile(b"\xff\xe1")  # the marker of EXIF and XMP, where a rotation would stand


class ImageFault(Exception):
    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason

    def about(self, path: str) -> Fault:
        return Fault(self.reason, str(self) if path[:200] in str(self) else f"{path}: {self}")


def as_jpeg(data: bytes, settings: ImageSettings) -> bytes:
    """Convert to an upright JPEG within the limits. An image that is one already is verified and returned unchanged."""
    if not data:
        raise ImageFault("empty_image", "the file is empty")
    if _plainly_sound(data, settings):
        return data
    try:
        with Image.open(BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if image.format in ("JPEG", "MPO"):
                _require_whole(data, image.mode)
            size = _fitting_size(image.size, settings)
            sound = image.format == "JPEG" and image.mode in ("RGB", "L") and _upright(image)
            if sound and _padded_size(size, settings) == image.size:
                image.draft("L", (1, 1))  # an eighth of the size still reads every byte
                image.load()
                return data
            image.draft(None, size)
            with suppress(*_BAD_EXIF):  # damaged EXIF spoils no pixel
                ImageOps.exif_transpose(image, in_place=True)
            return _encoded(_in_rgb(image), settings)
    except Image.DecompressionBombError:
        raise ImageFault("image_too_large", f"it has over {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise ImageFault("unreadable_image", "not a JPEG, PNG, WebP, GIF, BMP or TIFF image") from None
    except Exception as error:  # Pillow's decoders raise many kinds, and one bad file must not end a run
        raise ImageFault("unreadable_image", str(error)) from None


def _plainly_sound(data: bytes, settings: ImageSettings) -> bool:
    """A quick check of the common case, at two thirds of Pillow's cost. If it is in doubt, Pillow decides."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        fits = width * height <= settings.max_pixels and _padded_size((width, height), settings) == (width, height)
        if not fits or colours not in ("YCbCr", "Gray") or _APP1.search(data):
            return False
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, min_factor=8)
    except (ValueError, KeyError):
        return False
    return True


def _require_whole(data: bytes, mode: str) -> None:
    """Pillow fills what it cannot decode with grey. Other warnings of the decoder, such as padding, spoil no pixel."""
    try:
        simplejpeg.decode_jpeg(data, "CMYK" if mode == "CMYK" else "GRAY", min_height=1, min_width=1, min_factor=8)
    except ValueError as error:
        if _DAMAGED.search(str(error)):
            raise


def _upright(image: Image.Image) -> bool:
    # Some vLLM versions apply the EXIF rotation and some do not, so it is done here.
    try:
        return not ("exif" in image.info or "xmp" in image.info) or image.getexif().get(_EXIF_ORIENTATION, 1) in (0, 1)
    except _BAD_EXIF:
        return False  # encoded again, it loses what a server might stumble on


def _in_rgb(image: Image.Image) -> Image.Image:
    """RGB, or RGBA where the image has transparency."""
    if image.mode[0] in "IF":
        return _from_deep_grey(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError):
            screen = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(image, BytesIO(profile), screen, outputMode="RGB") or image
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _from_deep_grey(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit image white."""
    import numpy as np

    values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
    black, top = min(0.0, float(values.min())), float(values.max())
    # 32-bit images do not say what white is, so the least of the usual scales that about holds them is taken.
    scales = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535)
    white = next((scale for scale in scales if top <= 1.5 * scale), top)
    grey = (values - black) * (255 / (max(white, top) - black))
    if getattr(image, "tag_v2", {}).get(_TIFF_PHOTOMETRIC) == 0:  # white is zero
        grey = 255 - grey
    if isinstance(clear := image.info.get("transparency"), int):
        grey[values == clear] = 255
    return Image.fromarray(grey.round().astype(np.uint8)).convert("RGB")


def _encoded(image: Image.Image, settings: ImageSettings) -> bytes:
    image = image.resize(_fitting_size(image.size, settings), Image.Resampling.LANCZOS, reducing_gap=3)
    canvas = Image.new("RGB", _padded_size(image.size, settings), "white")
    corner = (canvas.width - image.width) // 2, (canvas.height - image.height) // 2
    canvas.paste(image, corner, image if image.mode == "RGBA" else None)
    buffer = BytesIO()
    canvas.save(buffer, "JPEG", quality=95)
    return buffer.getvalue()


def _fitting_size(size: tuple[int, int], settings: ImageSettings) -> tuple[int, int]:
    """Keep the proportions, and enlarge to the shortest side allowed, but never past the most pixels allowed."""
    scale = min(max(1, settings.min_side_px / min(size)), math.sqrt(settings.max_pixels / math.prod(size)))
    while True:
        scaled = max(1, int(size[0] * scale + 1e-6)), max(1, int(size[1] * scale + 1e-6))
        if math.prod(_padded_size(scaled, settings)) <= settings.max_pixels or max(scaled) <= settings.min_side_px:
            return scaled
        scale *= 0.98


def _padded_size(size: tuple[int, int], settings: ImageSettings) -> tuple[int, int]:
    least = max(settings.min_side_px, math.ceil(max(size) / settings.max_aspect_ratio))
    return max(size[0], least), max(size[1], least)
