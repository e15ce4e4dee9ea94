"""Reading back what `export --format parquet` wrote."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from distill.core.errors import UsageError
from distill.core.settings import require_known_version
from distill.shards.variant_folder import PARQUET_CARD, VariantCard

_FILES = "train-*.parquet"


def exported_variants(path: Path) -> dict[Path, VariantCard]:
    """In an export, or in one of its variants' folders."""
    cards = {}
    for file in sorted(path.glob(_FILES)) or sorted(path.glob(f"*/{_FILES}")):
        if file.parent not in cards and (card := (_opened(file).metadata.metadata or {}).get(PARQUET_CARD)):
            require_known_version((values := orjson.loads(card)).get("format_version"), file)
            cards[file.parent] = VariantCard.parse(values, str(file))
    return cards


def exported_rows(folder: Path, *columns: str) -> Iterator[tuple[Any, ...]]:
    for file in sorted(folder.glob(_FILES)):
        for batch in _opened(file).iter_batches(1000, columns=list(columns)):
            yield from zip(*(batch[name].to_pylist() for name in columns), strict=True)


def _opened(file: Path) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(file)
    except pa.ArrowException as error:
        raise UsageError(f"{file} is cut short or damaged: {error}") from None
