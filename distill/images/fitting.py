"""Checking an image, and making it fit a teacher."""

import math
import re
import struct
import warnings
from contextlib import suppress
from io import BytesIO
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from distill.core.records import Fault
from distill.core.teacher_settings import ImageSettings
from distill.images.scaling import Pixels, resized, resized_png

MAX_PIXELS = 160_000_000  # just under the size at which Pillow refuses, and above the one at which it warns
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Photoshop writes megabytes of editing history into a PNG, and Pillow refuses the file at one.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 32 << 20)

# Pillow knows many more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
_EXIF_ORIENTATION, _TIFF_PHOTOMETRIC = 0x0112, 262
_BAD_EXIF = (SyntaxError, ValueError, struct.error)
_DAMAGED = re.compile(r"[Pp]remature end|bad (?:Huffman|arithmetic) code|instead of RST|\d{4,} extraneous .* 0xd9")
_PNG_ROTATION = (b"eXIf", b"XML:com.adobe.xmp", b"Raw profile type exif")  # chunks that may follow the pixels
_PNG_DEPTH_AT = 24
# By EXIF orientation: whether rows and columns swap, and then the step through the rows and through the columns.
_TURNS = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}
_SEGMENT, _START_OF_SCAN = re.compile(b"\xff[\xc0-\xcf\xda-\xfe]"), b"\xff\xda"
_APP1 = re.compile(b"\xff\xe1")  # the marker of EXIF and XMP, where a rotation would stand


class ImageFault(Exception):
    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason

    def of(self, path: str) -> "ImageFault":
        """With the path in its message."""
        return self if path[:200] in str(self) else ImageFault(self.reason, f"{path}: {self}")

    @property
    def fault(self) -> Fault:
        return Fault(self.reason, str(self))


class Loss(NamedTuple):
    """What a model does not get to see of an image."""

    scale: float
    """Of its sides. 1 unless it is scaled down."""
    has_further_frames: bool


def as_jpeg(data: bytes, settings: ImageSettings) -> bytes:
    """Convert to an upright JPEG within the limits. An image that is one already is verified and returned unchanged."""
    if not data:
        raise ImageFault("empty_image", "the file is empty")
    if plainly_sound(data, settings):
        return data
    try:
        with Image.open(BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            size = _fitting_size(image.size, settings)
            pixels = _decoded_small(data, image, size)
            if pixels is not None:
                return _encoded(pixels, settings)
            if image.format in ("JPEG", "MPO"):
                _require_whole(data, image.mode)
            sound = image.format == "JPEG" and image.mode in ("RGB", "L") and _orientation(image) in (0, 1)
            if sound and _padded_size(size, settings) == image.size:
                image.draft("L", (1, 1))  # an eighth of the size still reads every byte
                image.load()
                return data
            image.draft(None, size)
            with suppress(*_BAD_EXIF):  # damaged EXIF spoils no pixel
                ImageOps.exif_transpose(image, in_place=True)
            return _encoded(resized(np.asarray(_in_rgb(image)), _fitting_size(image.size, settings)), settings)
    except Image.DecompressionBombError:
        raise ImageFault("image_too_large", f"it has over {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise ImageFault("unreadable_image", "not a JPEG, PNG, WebP, GIF, BMP or TIFF image") from None
    except Exception as error:  # the decoders raise many kinds, and one bad file must not end a run
        raise ImageFault("unreadable_image", " ".join(str(error).split())) from None


def loss_of(data: bytes, settings: ImageSettings) -> Loss:
    """By its header. The further frames of a camera's JPEG are only previews or depth maps."""
    scale = 1.0
    with suppress(Exception), Image.open(BytesIO(data), formats=_FORMATS) as image:  # `as_jpeg` names any damage
        scale = min(scale, max(_fitting_size(image.size, settings)) / max(image.size))
        return Loss(scale, image.format != "MPO" and getattr(image, "is_animated", False))
    return Loss(scale, False)


def plainly_sound(data: bytes, settings: ImageSettings) -> bool:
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


def _decoded_small(data: bytes, image: Image.Image, size: tuple[int, int]) -> Pixels | None:
    """A large photograph or page, read once and never held at its full size. None for what Pillow must read."""
    if max(size) >= max(image.size):
        return None
    if image.format == "PNG" and data[_PNG_DEPTH_AT] <= 8 and not any(name in data for name in _PNG_ROTATION):
        return resized_png(data, size)
    if image.format not in ("JPEG", "MPO") or image.mode not in ("RGB", "L"):
        return None
    try:
        pixels = resized(simplejpeg.decode_jpeg(data, min_width=size[0], min_height=size[1]), size)
    except (ValueError, KeyError):  # damage, or a warning that spoils no pixel
        return None
    swaps, down, across = _TURNS.get(_orientation(image) or 1, (0, 1, 1))
    return (pixels.swapaxes(0, 1) if swaps else pixels)[::down, ::across]


def _require_whole(data: bytes, mode: str) -> None:
    """Pillow fills what it cannot decode with grey. Other warnings of the decoder, such as padding, spoil no pixel."""
    try:
        simplejpeg.decode_jpeg(
            _bare(data), "CMYK" if mode == "CMYK" else "GRAY", min_height=1, min_width=1, min_factor=8
        )
    except ValueError as error:
        if _DAMAGED.search(str(error)):
            raise


def _bare(jpeg: bytes) -> bytes:
    """Without metadata and stray bytes. The decoder gives only its first warning, so those could hide damage."""
    kept, at = [jpeg[:2]], 2
    while (marker := _SEGMENT.search(jpeg, at)) and marker[0] != _START_OF_SCAN:
        at = marker.end() + int.from_bytes(jpeg[marker.end() : marker.end() + 2])
        kept += [jpeg[marker.start() : at]] if marker[0][1] < 0xE0 else []
    return b"".join([*kept, jpeg[marker.start() :]]) if marker else jpeg


def _orientation(image: Image.Image) -> int | None:
    """Some vLLM versions apply it and some do not, so it is done here. None if it is damaged, which may upset them."""
    try:
        return image.getexif().get(_EXIF_ORIENTATION, 1) if "exif" in image.info or "xmp" in image.info else 1
    except _BAD_EXIF:
        return None


def _in_rgb(image: Image.Image) -> Image.Image:
    """What is transparent becomes white."""
    if image.mode[0] in "IF":
        return _from_deep_grey(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError):
            screen = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(image, BytesIO(profile), screen, outputMode="RGB") or image
    if image.has_transparency_data:
        canvas, image = Image.new("RGB", image.size, "white"), image.convert("RGBA")
        canvas.paste(image, mask=image)
        return canvas
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_deep_grey(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit image white."""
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


def _encoded(pixels: Pixels, settings: ImageSettings) -> bytes:
    height, width, _ = pixels.shape
    wide, high = _padded_size((width, height), settings)
    if (wide, high) != (width, height):
        margins = [(more // 2, more - more // 2) for more in (high - height, wide - width, 0)]
        pixels = np.pad(pixels, margins, constant_values=255)
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality=95, colorsubsampling="420"))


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
