"""The file in `columns/`: the user's own columns, kept beside the run so that a build needs no source."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from distill.core.errors import UsageError, first_line
from distill.core.files import replacing
from distill.core.ids import digest
from distill.store.manifest import Manifest

if TYPE_CHECKING:
    import pyarrow as pa

_SIDE_COLUMNS = ("id", "text", "image_path", "target", "rung", "order", "target_ids", "readout_positions", "image")
OUR_NAMES = {"pair_id", "dataset_name", "neg_ids"} | {
    name for role in ("qry", "pos") for name in (role, *(f"{role}_{column}" for column in _SIDE_COLUMNS))
}
"""The shards' columns, and the keys of a record in the authors' format."""


def require_free(names: Sequence[str]) -> None:
    if clash := next((name for name in names if name.casefold() in OUR_NAMES), None):
        raise ValueError(f"the shards have a column {clash} of their own; rename yours in the source")


def store_kept(run: Path, manifest: Manifest, read: Callable[[], "pa.Table"]) -> None:
    """`read` is called only if the folder lacks these columns of this source."""
    if manifest.kept_columns and not (path := _path(run, manifest)).exists():
        import pyarrow as pa

        table = read()
        with replacing(path) as file, pa.ipc.new_file(file, table.schema) as writer:
            writer.write(table)


def read_kept(run: Path, manifest: Manifest) -> "pa.Table":
    import pyarrow as pa

    try:
        return pa.ipc.open_file(pa.memory_map(str(path := _path(run, manifest)))).read_all()
    except (pa.ArrowException, OSError) as error:
        advice = "Delete it, and run the same `distill run` again, which asks for nothing twice."
        raise UsageError(f"{path} is missing or damaged ({first_line(error)}). {advice}") from None


def _path(run: Path, manifest: Manifest) -> Path:
    return run / "columns" / f"{digest('columns', manifest.selection, manifest.kept_columns)[:12]}.arrow"
