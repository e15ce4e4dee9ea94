"""Where images are found, which are never opened, and what the teacher gets to see."""

import os
import shutil
import struct
import zipfile
import zlib
from io import BytesIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageChops, PngImagePlugin
from samples import caption_rows, picture, read_lines, row, snapshot, write_lines

from distill import UsageError
from distill.core.teacher_settings import ImageSettings
from distill.images.fitting import ImageFault, as_jpeg
from distill.images.folder import MAX_BYTES, ImageFolder
from distill.sources.opening import open_source

PATHS = [f"images/CIRR/Train/{n}.jpg" for n in range(10)]


def put(root, place, paths=PATHS):
    """`place` is where `CIRR/Train/x.jpg` goes: under a folder, or as `archive.zip:prefix`."""
    archive, colon, prefix = place.rpartition(":")
    for path in paths:
        name = prefix.format(path.removeprefix("images/"), path.removeprefix("images/CIRR/"))
        (root / (archive or name)).parent.mkdir(parents=True, exist_ok=True)
        if colon:
            with zipfile.ZipFile(root / archive, "a") as file:
                file.writestr(name, picture(path))
        else:
            (root / name).write_bytes(picture(path))


@pytest.fixture
def bare(tmp_path):
    root = snapshot(tmp_path / "mmeb", {"CIRR": caption_rows(10, "CIRR")})
    shutil.rmtree(root / "images")
    return root


def found(source, images=None):
    folder = ImageFolder(open_source(str(source), None, None, images).image_root)
    return [folder.read(path) for path in PATHS] == list(map(picture, PATHS))


@pytest.mark.parametrize(
    "place",
    [
        *("images/{}", "{}", "images/images/{}", "images_zip/{}", "images_zip/images/{}", "eval_images/{}"),
        *("images/CIRR/{}", "images_zip/CIRR/{}", "images/CIRR/images/{}"),
        *("images_zip/CIRR.zip:{}", "images_zip/CIRR.zip:images/{}", "images_zip/CIRR.zip:{1}", "CIRR.zip:{}"),
        *("images/CIRR.zip:{}", "images.zip:{}", "images.zip:images/{}", "images.zip:MMEB/{}"),
    ],
)
def test_the_images_are_found_wherever_unzipping_left_them(bare, place):
    put(bare, place)
    assert found(bare)


def test_a_half_unzipped_snapshot_is_whole_from_its_folder_its_subset_or_its_file(bare):
    put(bare, "images_zip/CIRR.zip:{}")
    put(bare, "images/{}", PATHS[:4])
    for source in (bare, bare / "CIRR", bare / "CIRR/original-00000-of-00001.parquet"):
        assert found(source) and open_source(str(source), None, None, None).sizes == {"CIRR": 10}


def test_images_overrides_the_root_and_may_name_the_images_folder_itself(bare, tmp_path):
    put(tmp_path / "elsewhere", "images/{}")
    with pytest.raises(UsageError, match="give their folder with --images"):
        found(bare)
    assert found(bare, tmp_path / "elsewhere") and found(bare, tmp_path / "elsewhere/images")
    with pytest.raises(UsageError, match="--images takes the folder"):
        found(bare, tmp_path / "nowhere")


def test_accents_match_however_the_file_system_spells_them(tmp_path):
    (tmp_path / "cafe\u0301.jpg").write_bytes(b"x")
    assert ImageFolder(tmp_path).read("caf\xe9.jpg") == b"x"


def test_only_images_under_the_root_are_sent_and_links_there_work(run, teacher, tmp_path, out):
    root = tmp_path / "data"
    (root / "photos").mkdir(parents=True)
    (tmp_path / "data-private").mkdir()
    for path in ("private.jpg", "data-private/x.jpg", "blob", "data/photos/a.jpg"):
        (tmp_path / path).write_bytes(picture(path))
    (root / "photos/link.jpg").symlink_to("../../blob")
    (tmp_path / "alias").symlink_to(root)
    os.mkfifo(root / "pipe.jpg")
    inside = ["photos/link.jpg", f"{root}/photos/a.jpg", f"{tmp_path}/alias/photos/a.jpg", "./photos/../photos/a.jpg"]
    outside = ["../private.jpg", "photos/../../private.jpg", "..\\private.jpg", f"{tmp_path}/private.jpg"]
    outside += [f"{root}/../private.jpg", f"{root}-private/x.jpg", f"file://{tmp_path}/private.jpg", "C:\\a.jpg"]
    outside += [f"{teacher.url}/a.jpg", "../t.parquet#0/photo"]
    run(source=write_lines(root / "t.jsonl", [row("a", "", "", path) for path in [*inside, *outside, "pipe.jpg"]]))
    rejects = [(each["row"], each["reason"]) for each in read_lines(out / "rejects.jsonl")]
    assert rejects == list(enumerate(["outside_root"] * len(outside) + ["missing_image"], len(inside)))
    assert sum(bool(call.image) for call in teacher.calls) == 2


def test_a_table_of_urls_gets_one_message(tmp_path):
    write_lines(tmp_path / "t.jsonl", [row("a", "", "", f"http://127.0.0.1:9/{n}.jpg") for n in range(9)])
    with pytest.raises(UsageError, match=r"are not opened: .* is a URL.*--images"):
        open_source(str(tmp_path / "t.jsonl"), None, None, None)


def test_a_file_or_a_member_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "large.jpg").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with zipfile.ZipFile(tmp_path / "images.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(tmp_path / "large.jpg", "member.jpg")
    for name in ("large.jpg", "member.jpg"):
        with pytest.raises(ImageFault, match="the limit is") as raised:
            ImageFolder(tmp_path).read(name)
        assert raised.value.reason == "image_too_large"


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    data = bytearray(picture(0, format="PNG"))  # its pixels would not even decode
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = zlib.crc32(data[12:29]).to_bytes(4)
    with pytest.raises(ImageFault) as raised:
        as_jpeg(bytes(data), ImageSettings())
    assert raised.value.reason == "image_too_large"


def saved(image, format, **options):
    buffer = BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def prepared(data, **limits):
    image = Image.open(BytesIO(as_jpeg(data, ImageSettings(**limits))))
    assert image.format == "JPEG"
    return image.convert("RGB")


def test_a_sound_jpeg_is_sent_as_it_is_and_a_cut_one_never():
    upright = Image.Exif()
    upright[0x0112] = 1
    for options in ({}, {"progressive": True}, {"exif": upright}):
        data = picture(0, (341, 256), **options)
        assert as_jpeg(data, ImageSettings()) == data
        with pytest.raises(ImageFault):
            as_jpeg(data[: len(data) * 9 // 10], ImageSettings())


RED, GREY, WHITE = (200, 40, 40), (128,) * 3, (255,) * 3


@pytest.mark.parametrize(
    ("format", "mode", "colour", "options", "expected"),
    [
        *((format, "RGB", RED, {}, RED) for format in ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")),
        *((format, "CMYK", (55, 215, 215, 0), {}, RED) for format in ("JPEG", "TIFF")),
        *((format, "P", RED, {}, RED) for format in ("PNG", "GIF", "BMP")),
        *((format, "L", 128, {}, GREY) for format in ("JPEG", "PNG")),
        ("PNG", "1", 1, {}, WHITE),
        ("PNG", "I;16", 128 * 257, {}, GREY),
        ("TIFF", "I;16B", 128 * 257, {}, GREY),
        ("TIFF", "I", 128 * 257, {}, GREY),
        ("TIFF", "F", 0.5, {}, GREY),
        ("TIFF", "F", 1.02, {}, WHITE),
        ("TIFF", "I;16", 0, {"tiffinfo": {262: 0}}, WHITE),
        *((format, "RGBA", (0, 0, 0, 0), {}, WHITE) for format in ("PNG", "WEBP", "TIFF")),
        ("PNG", "RGBA", (0, 0, 0, 127), {}, GREY),
        ("PNG", "LA", (0, 127), {}, GREY),
        ("GIF", "P", RED, {"transparency": 0}, WHITE),
        ("PNG", "RGB", RED, {"transparency": RED}, WHITE),
        ("PNG", "I;16", 500, {"transparency": 500}, WHITE),
    ],
)
def test_every_format_and_mode_keeps_its_tones_on_white(format, mode, colour, options, expected):
    pixel = prepared(saved(Image.new(mode, (40, 40), colour), format, **options)).getpixel((20, 20))
    assert pixel == pytest.approx(expected, abs=3)


def test_a_png_with_a_long_editing_history_is_read():
    notes = PngImagePlugin.PngInfo()
    notes.add_itxt("XML:com.adobe.xmp", "<rdf:li>xmp.did:0123</rdf:li>" * 100_000, zip=True)
    assert prepared(saved(Image.new("RGB", (40, 50)), "PNG", pnginfo=notes)).size == (40, 50)


def test_other_formats_are_not_decoded():
    with pytest.raises(ImageFault, match="not a JPEG, PNG"):
        prepared(saved(Image.new("RGB", (40, 40)), "EPS"))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_an_image_is_turned_upright(format):
    image, exif = Image.new("RGB", (80, 40), "white"), Image.Exif()
    image.paste("black", (0, 0, 40, 40))
    exif[0x0112] = 6  # its left is the top
    upright = prepared(saved(image, format, exif=exif))
    assert upright.size == (40, 80) and upright.getpixel((20, 10))[0] < 9 and upright.getpixel((20, 70))[0] > 246


@settings(max_examples=40)
@given(st.sampled_from([1, 3, 20, 31, 32, 300, 1500]), st.sampled_from([1, 2, 27, 64, 900, 9000]), st.booleans())
def test_any_size_is_brought_within_the_limits_with_its_proportions(width, height, small):
    most = 64 * 64 if small else 1024 * 1024
    image = prepared(saved(Image.new("L", (width, height)), "BMP"), max_pixels=most)
    assert min(image.size) >= 32 and max(image.size) <= 100 * min(image.size) and image.width * image.height <= most
    left, top, right, bottom = ImageChops.invert(image).convert("L").point(lambda value: value > 128).getbbox()
    (short, long), (was_short, was_long) = sorted((right - left, bottom - top)), sorted((width, height))
    assert short == pytest.approx(long * was_short / was_long, abs=1)


def test_a_missing_image_is_not_replaced_by_its_namesake(tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "1.jpg").write_bytes(picture(1))
    with pytest.raises(ImageFault, match=r"images/1\.jpg"):
        ImageFolder(tmp_path).read("images/1.jpg")


def test_a_cut_archive_is_named_at_once_although_the_first_images_are_unzipped(bare):
    put(bare, "images/{}")
    (bare / "CIRR.zip").write_bytes(b"PK\3\4 and no more")
    with pytest.raises(UsageError, match=r"CIRR\.zip is cut short"):
        found(bare)


def test_a_damaged_member_costs_itself_and_unflagged_utf8_names_are_found(tmp_path):
    with zipfile.ZipFile(tmp_path / "images.zip", "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("a.jpg", picture(0))
        archive.writestr("cafXX.jpg", b"x")
    data = (tmp_path / "images.zip").read_bytes().replace(b"XX.jpg", "é.jpg".encode())
    (tmp_path / "images.zip").write_bytes(data[:50] + b"\xff" * 50 + data[100:])
    assert ImageFolder(tmp_path).read("café.jpg") == b"x"
    with pytest.raises(ImageFault):
        ImageFolder(tmp_path).read("a.jpg")


@pytest.mark.parametrize("size", [(341, 256), (1600, 1200)])
def test_a_jpeg_with_a_hole_is_refused_and_one_with_bad_exif_is_not(size):
    data = picture(0, size, quality=95)
    half, padded = len(data) // 2, data[:20] + b"\0\0" + data[20:]
    assert prepared(padded).width > 300
    for damaged in (data[:half] + b"\xff\xd9", data[: half // 2] + data[half:], padded[:half] + b"\xff\xd9"):
        with pytest.raises(ImageFault):
            prepared(damaged)
    assert prepared(picture(0, size, exif=b"Exif\0\0nonsense", dpi=(72, 72))).width > 300
