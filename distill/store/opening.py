"""Opening a run folder. One of an earlier format is read as it is, and upgraded by the first command that writes."""

from pathlib import Path

from distill.core.errors import UsageError
from distill.core.files import read_json, require_utf8, write_json
from distill.core.settings import read_versioned, require_known_version
from distill.store.edits import bound
from distill.store.finished import Notes, Scoring, read_notes, store_note
from distill.store.folder import (
    MANIFEST,
    NESTED_PREVIEW,
    REPLIES,
    SCORES,
    SPEC,
    is_run,
    require_outside_runs,
    require_replaceable,
)
from distill.store.kept_columns import kept_hash
from distill.store.lock import one_at_a_time
from distill.store.manifest import RUN_FORMAT, Manifest, write_manifest
from distill.store.migration import migrated
from distill.store.run import Run
from distill.store.scores import Scores
from distill.store.spec import Spec


def open_run(folder: Path) -> Run:
    """As a build without flags would read it."""
    if not is_run(folder):
        raise UsageError(f"{folder} is not a run folder: it has no {MANIFEST}.")
    values = read_json(folder / MANIFEST)
    if "format_version" not in values:
        raise UsageError(f"{folder} is not a run folder: its {MANIFEST} is another program's.")
    require_known_version(values["format_version"], folder, RUN_FORMAT)
    if values["format_version"] < RUN_FORMAT:
        manifest, last, notes = migrated(folder, values)
    else:
        manifest, notes = Manifest.parse(values, str(folder / MANIFEST)), read_notes(folder)
        last = Spec.parse(read_versioned(path), str(path)) if (path := folder / SPEC).is_file() else Spec()
    return Run(folder, manifest, last.following(manifest, notes), last, notes)


def open_to_write(folder: Path) -> Run:
    run = open_run(folder)
    with one_at_a_time(folder, "upgrade"):
        if read_json(folder / MANIFEST)["format_version"] < RUN_FORMAT:
            _upgrade(run)
    return open_run(folder)


def earlier_run(out: Path, imported: bool) -> Run | None:
    """What `--out` holds already."""
    require_utf8(out)
    require_outside_runs(out, "--out")
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file. --out takes a folder.")
    earlier = open_run(out) if is_run(out) else None
    if earlier and earlier.manifest.imported != imported:
        held = "imported targets" if earlier.manifest.imported else "a teacher's run"
        raise UsageError(f"{out} holds {held}. Choose another --out.")
    if not earlier:
        require_replaceable(out)
    return earlier


def _upgrade(run: Run) -> None:
    """It notes what the stores hold now, which earlier formats left open. The manifest comes last."""
    for link in (run.folder / REPLIES, run.folder / SCORES):
        if run.folder.name == NESTED_PREVIEW and link.is_symlink():
            link.unlink()  # a preview wrote into its run's stores

    def counted(note: Scoring) -> Scoring:
        return note.model_copy(update={"scores": dict(Scores(run.folder / SCORES, note.judge.id).counts)})

    notes: Notes = {name: counted(note) if isinstance(note, Scoring) else note for name, note in run.notes.items()}
    for name, note in notes.items():
        store_note(run.folder, name, note)
    pinned = {name: counted(note) for name in ("support", "revision") if (note := getattr(run.spec, name))}
    write_json(run.folder / SPEC, run.spec.model_copy(update=pinned | {"edits": bound(run)}).model_dump(mode="json"))
    write_manifest(run.folder, run.manifest.model_copy(update={"kept_hash": kept_hash(run.folder, run.manifest)}))
