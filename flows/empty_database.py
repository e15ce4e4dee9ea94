"""A copy of Prefect's empty database. Migrating a new one takes longer than all the rest of a server's start."""

import os
import sqlite3
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

from distill.core.files import replacing

_NAME = "prefect.db"


def restore(home: Path) -> bool:
    """Put the copy where a server with this home looks. False if there is none, or if it is damaged."""
    if any(name.startswith("PREFECT_") and name.endswith("DATABASE_CONNECTION_URL") for name in os.environ):
        return False
    with suppress(OSError, sqlite3.Error):
        (home / _NAME).write_bytes(_copy().read_bytes())
        with closing(sqlite3.connect(home / _NAME)) as database:
            is_migrated = database.execute("SELECT * FROM alembic_version").fetchone()
            if is_migrated and database.execute("PRAGMA quick_check").fetchone() == ("ok",):
                return True
    (home / _NAME).unlink(missing_ok=True)
    return False


def remember(home: Path) -> None:
    """Call it before the server has had a flow. A cache that cannot be written only costs time."""
    with suppress(OSError, sqlite3.Error):
        if (home / _NAME).is_file():
            with closing(sqlite3.connect(home / _NAME)) as database, replacing(_copy()) as file:
                file.write(database.serialize())


def _copy() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111 (needs no home)
    return cache / "evialign-distill" / f"prefect-{version('prefect')}.db"
