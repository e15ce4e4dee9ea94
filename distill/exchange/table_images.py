"""Images that a source holds inside its tables, written out as files for a trainer that reads only files."""

from io import BytesIO
from pathlib import Path
from typing import Any

from PIL import Image

from distill.core.errors import UsageError
from distill.core.ids import digest_bytes, input_id
from distill.core.records import KINDS
from distill.images.folder import ImageFolder, images_required, is_in_table


class ImageFiles:
    def __init__(self, beside: Path, image_root: Path | None) -> None:
        self._beside = beside
        self._images = ImageFolder(image_root) if image_root else None

    def path(self, row: dict[str, Any], role: str) -> str | None:
        """Where the trainer finds the image of one side of a shard's row."""
        path: str | None = row[f"{role}_image_path"]
        if not path or not is_in_table(path):
            return path
        data = image["bytes"] if (image := row.get(f"{role}_image")) else self._read(path)
        name = digest_bytes(data)
        if row[f"{role}_id"] not in (input_id(role, row[f"{role}_text"], name, kind) for kind in (None, *KINDS)):
            raise UsageError(f"{path} has changed since the teacher saw it. Run `distill run` again.")
        with Image.open(BytesIO(data)) as opened:
            relative = f"embedded/{name[:2]}/{name}.{str(opened.format).lower()}"
        file = self._beside / relative
        if not (file.is_file() and file.stat().st_size == len(data)):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
        return relative

    def _read(self, path: str) -> bytes:
        advice = "Give the table's folder with --images, or build with --embed-images."
        if self._images is None:
            raise UsageError(f"The image {path} is inside a table, and these shards do not say where. {advice}")
        with images_required():
            return self._images.read(path)
