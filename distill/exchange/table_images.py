"""Images that a source holds inside its tables, written out as files for a trainer that reads only files."""

from io import BytesIO
from pathlib import Path
from typing import Any

from PIL import Image

from distill.core.errors import UsageError
from distill.core.ids import digest_bytes
from distill.core.records import per_image
from distill.images.folder import ImageFolder, images_required, is_in_table
from distill.shards.variant_folder import image_paths_in, images_in
from distill.sources.inputs import possible_ids


class ImageFiles:
    def __init__(self, beside: Path, image_root: Path | None) -> None:
        self._beside = beside
        self._images = ImageFolder(image_root) if image_root else None

    def paths(self, row: dict[str, Any], role: str) -> list[str]:
        """Where the trainer finds the images of one side of a shard's row."""
        paths = image_paths_in(row, role)
        if not any(map(is_in_table, paths)):
            return list(paths)
        files = images_in(row, role) or list(map(self._read, paths))
        if row[f"{role}_id"] not in possible_ids([role], row[f"{role}_text"], per_image(map(digest_bytes, files))):
            raise UsageError(f"{' or '.join(paths)} has changed since the teacher saw it. Run `distill run` again.")
        return list(map(self._written, files))

    def _written(self, data: bytes) -> str:
        name = digest_bytes(data)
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
