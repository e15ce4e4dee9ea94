"""Large images, which take a quicker way than the others, and on every core."""

import os
import signal
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageOps
from samples import picture

from distill import DiskError
from distill.core.teacher_settings import ImageSettings
from distill.images.fitter import Fitter
from distill.images.fitting import ImageFault, as_jpeg
from distill.images.folder import ImageFolder

LIMITS = ImageSettings(max_pixels=120 * 80)


def saved(image, format, **options):
    image.save(file := BytesIO(), format, **options)
    return file.getvalue()


def require_as_pillow_shows_it(data):
    found, whole = Image.open(BytesIO(as_jpeg(data, LIMITS))), ImageOps.exif_transpose(Image.open(BytesIO(data)))
    expected = Image.alpha_composite(Image.new("RGBA", whole.size, "white"), whole.convert("RGBA")).convert("RGB")
    assert found.size == (whole.width // 5, whole.height // 5) and not found.getexif()
    assert np.abs(np.asarray(found.convert("RGB"), float) - np.asarray(expected.reduce(5))).mean() < 6


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_comes_out_upright(format, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    require_as_pillow_shows_it(picture(0, (600, 400), format, exif=exif))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "P with a clear colour", "CMYK"])
def test_each_mode_keeps_its_tones_on_white(mode):
    image = Image.open(BytesIO(picture(0, (600, 400))))
    image = image.convert(mode.split()[0], dither=Image.Dither.NONE)
    if mode.endswith("A"):
        image.putalpha(Image.linear_gradient("L").resize(image.size))
    options = {"transparency": image.getpixel((9, 9))} if " " in mode else {}
    require_as_pillow_shows_it(saved(image, "JPEG" if mode == "CMYK" else "PNG", **options))


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_one_that_is_cut_short_or_has_a_hole_is_refused(format):
    data = picture(0, (1600, 1200), format)
    size = len(data)
    for damaged in (data[: size // 2], data[: size * 99 // 100], data[: size // 4] + data[size // 2 :]):
        with pytest.raises(ImageFault) as raised:
            as_jpeg(damaged, LIMITS)
        assert raised.value.reason == "unreadable_image"


def test_a_forked_process_can_scale_after_its_parent_has():
    expected = as_jpeg(data := picture(0, (600, 400), "PNG"), LIMITS)
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(as_jpeg(data, LIMITS) != expected)
    assert os.waitpid(child, 0)[1] == 0


def test_the_order_does_not_depend_on_how_long_each_takes_and_an_error_comes_in_its_turn(tmp_path):
    files = [picture(n, (2000, 1500) if n % 7 == 0 else (40 + n, 40), "PNG" if n % 2 else "JPEG") for n in range(40)]
    files[11] = b"nonsense"
    for number, data in enumerate(files):
        (tmp_path / f"{number}.jpg").write_bytes(data)
    fitter, found = Fitter(ImageFolder(tmp_path), LIMITS), []

    def begun():
        yield from (fitter.begin(f"{number}.jpg") for number in range(40))
        raise DiskError("gone")

    with pytest.raises(DiskError):
        for each in fitter.ahead(begun()):
            try:
                found += each.jpegs()
            except ImageFault as fault:
                found.append(str(fault)[:7])
    assert found == [as_jpeg(data, LIMITS) if number != 11 else "11.jpg:" for number, data in enumerate(files)]
