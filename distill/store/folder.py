"""The names of the files in a run folder, and the check that writing them would replace none of the user's own."""

from pathlib import Path

from distill.core.errors import UsageError

MANIFEST = "manifest.json"
SUMMARY = "summary.json"
REJECTS = "rejects.jsonl"
ORIGIN = "origin.json"
README = "README.md"
REPORT = "report.html"
PREVIEW = "preview.json"
STATUS = "status"
VARIANT_CARD = "variant.json"


def is_run(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def replicate_folder(out: Path, seed: int) -> Path:
    return out / "replicates" / f"seed{seed}"


def require_replaceable(out: Path) -> None:
    shards, origin = out / "shards", out / ORIGIN
    if others := [path for path in shards.glob("[!.]*") if not (path / VARIANT_CARD).is_file()]:
        raise UsageError(f"A build replaces {shards} as a whole, but {others[0].name} is not from a build. Move it.")
    if shards.is_symlink():
        raise UsageError(f"A build replaces {shards}, which is a link. To write elsewhere, use `distill build --out`.")
    if is_run(out) or (origin.is_file() and b'"matched_with"' in origin.read_bytes()):
        return
    for name in (ORIGIN, SUMMARY, REJECTS, REPORT, PREVIEW):
        if (out / name).exists():
            raise UsageError(f"{out / name} is not from a run or a build, and would be replaced. Choose another --out.")
