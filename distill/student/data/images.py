"""Images as the student sees them, whether they come as bytes or decoded."""

from collections.abc import Sequence
from io import BytesIO

from PIL import Image, ImageOps

from distill.core.errors import UsageError, first_line
from distill.core.teacher_settings import ImageSettings
from distill.images.fitting import ImageFault, as_jpeg
from distill.images.folder import ImageFolder, images_required
from distill.student.settings import image_limits

Picture = bytes | Image.Image


def read_image(folder: ImageFolder, path: str) -> bytes:
    with images_required():
        return folder.read(path)


def fitted(images: Sequence[Picture], max_pixels: int, name: str) -> list[Image.Image]:
    """Those of one input: upright, in RGB and within the limits, just as a teacher is shown them."""
    return [_fitted(image, image_limits(max_pixels).for_each(len(images)), name) for image in images]


def _fitted(image: Picture, limits: ImageSettings, name: str) -> Image.Image:
    max_pixels = limits.max_pixels
    try:
        if isinstance(image, Image.Image):
            upright = ImageOps.exif_transpose(image)
            short, long = sorted(upright.size)
            fits = (
                limits.min_side_px <= short and long <= short * limits.max_aspect_ratio and short * long <= max_pixels
            )
            if fits and image.format == "JPEG" and image.mode in ("RGB", "L"):  # its bytes would pass untouched too
                return upright.convert("RGB")
            lossless = BytesIO()
            upright.save(lossless, "PNG" if upright.has_transparency_data else "TIFF")
            image = lossless.getvalue()
        return Image.open(BytesIO(as_jpeg(image, limits))).convert("RGB")
    except (ImageFault, OSError, ValueError) as error:
        raise UsageError(f"Cannot read the image of {name}: {first_line(error)}.") from None
