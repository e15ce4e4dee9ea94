"""The file in `columns/`: the user's own columns, kept beside the run so that a build needs no source."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from distill.core.errors import UsageError
from distill.core.files import replacing, sha256_of
from distill.core.ids import digest
from distill.store.manifest import Manifest

if TYPE_CHECKING:
    import pyarrow as pa

_SIDE_COLUMNS = (
    "id",
    "text",
    "image_path",
    "target",
    "rung",
    "order",
    "target_ids",
    "readout_positions",
    "image",
    "image_paths",
    "images",
    "is_clip",
)
OUR_NAMES = {"pair_id", "dataset_name", "neg_ids"} | {
    name for role in ("qry", "pos") for name in (role, *(f"{role}_{column}" for column in _SIDE_COLUMNS))
}
"""The shards' columns, and the keys of a record in the authors' format."""


def require_free(names: Sequence[str]) -> None:
    if clash := next((name for name in names if name.casefold() in OUR_NAMES), None):
        raise ValueError(f"the shards have a column {clash} of their own; rename yours in the source")


def store_kept(run: Path, manifest: Manifest, earlier: Manifest | None, read: Callable[[], "pa.Table"]) -> Manifest:
    """With the file's hash. `read` is called only if the folder lacks these columns of this source."""
    found = kept_hash(run, manifest)
    if manifest.kept_columns and not (found and earlier and found == earlier.kept_hash):
        import pyarrow as pa

        table = read()
        with replacing(kept_path(run, manifest)) as file, pa.ipc.new_file(file, table.schema) as writer:
            writer.write(table)
        found = kept_hash(run, manifest)
    return manifest.model_copy(update={"kept_hash": found})


def read_kept(run: Path, manifest: Manifest) -> "pa.Table":
    import pyarrow as pa

    path = kept_path(run, manifest)
    with suppress(pa.ArrowException, OSError):
        if manifest.kept_hash in (None, kept_hash(run, manifest)):
            return pa.ipc.open_file(pa.memory_map(str(path))).read_all()
    raise UsageError(
        f"{path} is missing or damaged. `distill run --out {run}` makes it anew, and asks for nothing twice."
    )


def kept_hash(run: Path, manifest: Manifest) -> str | None:
    return sha256_of(path) if (path := kept_path(run, manifest)).is_file() else None


def kept_path(run: Path, manifest: Manifest) -> Path:
    return run / "columns" / f"{digest('columns', manifest.selection, manifest.kept_columns)[:12]}.arrow"
