"""The spec: all that was chosen for a build. Only `build` writes it, beside the shards."""

from collections.abc import Mapping
from typing import Self

from distill.core.settings import FORMAT_VERSION, FrozenModel
from distill.evidence.checks import CheckSettings
from distill.store.finished import Mining, Notes, Scoring
from distill.store.manifest import Manifest
from distill.targets.options import BuildOptions

NO_EVIDENCE = "(no reply parses)"


class Edit(FrozenModel):
    text: str
    was: str | None = None
    """The teacher's text that it replaces, or `NO_EVIDENCE`. None until the run has been read to find it."""


class Edits(FrozenModel):
    """The user's corrections."""

    units: dict[str, dict[str, Edit]] = {}
    """By input id, then by label."""
    excluded: dict[str, str | None] = {}
    """By pair id: what that pair holds, by which it is found again if its subset or its images are renamed."""


class Basis(FrozenModel):
    """The stores, as a build found them."""

    selection: str
    recipes: str
    replies: dict[str, int]
    """The size of each file."""
    pairs: dict[str, int]
    retry_round: int
    """The latest round that had been asked to its end. Until it is built, `--retry-failed` opens no new one."""


class Spec(FrozenModel):
    format_version: int = FORMAT_VERSION
    options: BuildOptions = BuildOptions()
    checks: CheckSettings = CheckSettings()
    support: Scoring | None = None
    """The scores that `--min-support` goes by."""
    revision: Scoring | None = None
    """That of `run --verify`. Without `--min-support`, its scores choose among an input's attempts."""
    edits: Edits = Edits()
    mining: Mining | None = None
    seeds: tuple[int, ...] = ()
    """Of the replicates."""
    images: str | None = None
    """Where the images have moved since the run."""
    tokenizer_hash: str | None = None
    versions: dict[str, str] = {}
    """Of this package, and of the libraries that shape a shard."""
    taken: tuple[str, ...] = ()
    """The notes, and the run's flags, that have been taken up."""
    basis: Basis | None = None

    @property
    def revised_files(self) -> dict[str, int]:
        return (self.revision and self.revision.revised) or {}

    def public(self) -> Self:
        """Without this machine's paths and the run's books, for a build that may be handed on."""
        options = self.options.model_copy(update={"tokenizer": self.options.public_tokenizer_name()})
        return self.model_copy(update={"options": options, "images": None, "taken": (), "basis": None})

    def following(self, manifest: Manifest, notes: Notes) -> Self:
        """With what has finished since."""
        spec, given = self, manifest.given
        for note in (note for name, note in notes.items() if name not in self.taken):
            spec = spec._after(note)
        if given.id not in self.taken:
            spec = spec.choosing(given.options, given.checks, notes).model_copy(update={"images": None})
        return spec.model_copy(update={"taken": (*notes, given.id)})

    def choosing(self, options: Mapping[str, object], checks: Mapping[str, object], notes: Notes) -> Self:
        """With these flags. `--min-support` takes the latest judge that has scored the whole run, or else a part."""
        chosen = BuildOptions.parse(self.options.model_dump() | dict(options), "Wrong build option")
        support = self.support if chosen.min_support else None
        if chosen.min_support and ("min_support" in options or not support):
            scorings = [note for note in notes.values() if isinstance(note, Scoring)]
            for judge in ([each.judge for each in scorings if each.whole] or [each.judge for each in scorings])[-1:]:
                support = [each for each in scorings if each.judge.id == judge.id][-1]
        return self.model_copy(update={"options": chosen, "checks": self.checks.changed(checks), "support": support})

    def _after(self, note: Scoring | Mining) -> Self:
        if isinstance(note, Mining):
            return self.model_copy(update={"mining": note if note.negatives else None})
        revises, support = note.revised is not None, self.support
        if support and revises and note.whole:
            support = note
        elif support and support.judge.id == note.judge.id:  # the scores that pending pairs wait for
            support = support.model_copy(update={"scores": note.scores})
        return self.model_copy(update={"support": support, "revision": note if revises else self.revision})
