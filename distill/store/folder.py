"""The names of the files in a run folder, and the checks that keep ours and the user's from replacing each other."""

from contextlib import suppress
from pathlib import Path

from distill.core.errors import UsageError
from distill.core.files import copy_file
from distill.store.journal import journal_files

MANIFEST = "manifest.json"
SPEC = "build.json"
SUMMARY = "summary.json"
REJECTS = "rejects.jsonl"
ORIGIN = "origin.json"
README = "README.md"
REPORT = "report.html"
PREVIEW = "preview.json"
VARIANT_CARD = "variant.json"
PAIRS, REPLIES, SCORES, NEGATIVES, STATUS, LICENCES = "pairs", "replies", "scores", "negatives", "status", "licences"
FINISHED, LABELS, SPENDING, NESTED_PREVIEW = "finished", "labels", "spending", "preview"

_OF_A_BUILD = {SPEC, SUMMARY, REJECTS, ORIGIN, README, LICENCES, "shards", "replicates"}
_OF_A_RUN = {MANIFEST, REPORT, PREVIEW, PAIRS, REPLIES, SCORES, NEGATIVES, STATUS, FINISHED, LABELS, SPENDING}
_OF_A_RUN |= {"columns", "crashes", "vectors"}


def is_run(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def is_build(folder: Path) -> bool:
    return (folder / ORIGIN).is_file() and b'"matched_with"' in (folder / ORIGIN).read_bytes()


def replicate_folder(out: Path, seed: int) -> Path:
    return out / "replicates" / f"seed{seed}"


def replicates_of(out: Path) -> dict[int, Path]:
    found = ((path.name.removeprefix("seed"), path) for path in out.glob("replicates/seed*") if is_build(path))
    return dict(sorted((int(seed), path) for seed, path in found if seed.removeprefix("-").isdecimal()))


def store_files(store: Path, with_preview: bool = False) -> list[Path]:
    """Oldest first. A preview inside a run also reads that run's, and adds nothing to them."""
    folder, stores = store.parent.resolve(), [store]
    if folder.name == NESTED_PREVIEW and is_run(folder.parent):
        stores.append(folder.parent / store.name)
    if with_preview and is_run(folder / NESTED_PREVIEW):
        stores.insert(0, folder / NESTED_PREVIEW / store.name)
    return [path for _, path in sorted({path.name: path for each in stores for path in journal_files(each)}.items())]


def adopt_from_preview(run: Path, store: str) -> None:
    """Take over what a preview inside the run has paid for."""
    for path in set(store_files(run / store, with_preview=True)) - set(store_files(run / store)):
        copy_file(path, run / store / path.name)


def file_sizes(store: Path) -> dict[str, int]:
    sizes = {}
    for path in store_files(store):
        with suppress(FileNotFoundError):  # a live run removes the listings that it replaces
            sizes[path.name] = path.stat().st_size
    return sizes


def require_outside_runs(path: Path, flag: str) -> None:
    """For every file or folder that the user names for a result."""
    for part in (target := path.resolve(), *target.parents):
        folder, name = part.parent, part.name.lower()
        ours = _OF_A_RUN | _OF_A_BUILD if is_run(folder) else _OF_A_BUILD if is_build(folder) else set()
        is_ours = name in map(str.lower, ours) or (folder / VARIANT_CARD).is_file()
        if is_ours and not (name == "replicates" and len(target.relative_to(part).parts) > 1):  # such as a study of one
            raise UsageError(f"{flag} is {path}, which is part of the run or build in {folder}. Choose another.")


def require_replaceable(out: Path) -> None:
    shards = out / "shards"
    if others := [path for path in shards.glob("[!.]*") if not (path / VARIANT_CARD).is_file()]:
        raise UsageError(f"A build replaces {shards} as a whole, but {others[0].name} is not from a build. Move it.")
    if shards.is_symlink():
        raise UsageError(f"A build replaces {shards}, which is a link. To write elsewhere, use `distill build --out`.")
    for name in () if is_run(out) or is_build(out) else (ORIGIN, SPEC, SUMMARY, REJECTS, REPORT, PREVIEW):
        if (out / name).exists():
            raise UsageError(f"{out / name} is not from a run or a build, and would be replaced. Choose another --out.")
