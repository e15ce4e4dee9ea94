"""What a file's name says that it holds."""

import re

IMAGE_SUFFIXES = (".jpg", ".png", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff")  # the commonest first

_NOT_READ = {
    "mp4 m4v mov mkv avi webm mpg mpeg flv wmv 3gp ogv": (
        "is a video file. Save its frames in a folder, as `ffmpeg -i FILE -r 2 DIR/%04d.jpg` does, and name the folder"
    ),
    "wav mp3 flac ogg m4a aac opus wma aiff": "is a sound file, and only texts and images are read. Give a transcript",
    "pdf": "is a PDF file. Save its pages as images, as `pdftoppm -png -r 150 FILE page` does, and name those",
}
_ADVICE = {suffix: advice for suffixes, advice in _NOT_READ.items() for suffix in suffixes.split()}
_NUMBER = re.compile(r"(\d+)")


def names_an_image(path: str) -> bool:
    return path[-5:].lower().endswith(IMAGE_SUFFIXES)


def why_not_read(path: str) -> str | None:
    """For a video, a sound or a PDF file: what to do."""
    _, dot, suffix = path.rpartition(".")
    return f"{path} {advice}" if dot and (advice := _ADVICE.get(suffix.lower())) else None


def natural_order(name: str) -> list[tuple[int, str]]:
    """frame2 comes before frame10."""
    return [(int(part), "") if at % 2 else (0, part.lower()) for at, part in enumerate(_NUMBER.split(name))]
