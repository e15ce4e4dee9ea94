"""The audit of the controls, from the stored rows alone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from distill.core.records import ROLES
from distill.core.settings import FrozenModel
from distill.evidence.parser import well_formed
from distill.runtime.scratch import IdCounter
from distill.shards.arrow import read_batches
from distill.shards.variant_folder import TOKENIZER, read_card
from distill.targets.organization import arranged, mixed, semantic
from distill.targets.readout import boundary_text, tokens_last_text
from distill.targets.tokenizer import StudentTokenizer
from distill.targets.variants import split_variant
from distill.validation.uniformity import uniformity_p

CONTROLS = ("same_pairs", "same_spans", "token_order", "readout_positions", "permutations")
_IMPLAUSIBLE_P = 1e-6


class Audit(FrozenModel):
    passed: bool
    variants: list[str]
    rows: int
    failures: dict[str, int]
    """For each control."""
    examples: list[str]
    uniformity_p: dict[str, float | None]
    not_reencoded: dict[str, int]
    """For each Distributed variant, the targets whose text does not encode back to their ids."""


class _Content(NamedTuple):
    """What variants must agree on, where they have it."""

    pair: tuple[object, ...]
    spans: tuple[object, ...] | None
    """Of each side, in schema order."""
    thoughts: tuple[object, ...] | None


class _Findings:
    def __init__(self) -> None:
        self.counts = dict.fromkeys(CONTROLS, 0)
        self.examples: list[str] = []

    def add(self, control: str, where: str) -> None:
        self.counts[control] += 1
        if self.counts[control] <= 3:
            self.examples.append(f"{control}: {where}")


class _Variant:
    """Checks one variant against its own definition while it streams."""

    def __init__(self, folder: Path, findings: _Findings) -> None:
        self.card = card = read_card(folder)
        self._folder = folder
        self._findings = findings
        self._kind = split_variant(card.variant)
        self._organization, self._readout = self._kind
        self._tokens = card.written_tokens
        self._k = len(card.unit_schema.units)
        self._prefixes = [f"[{label}] " for label in card.unit_schema.labels]
        self._seen = IdCounter()
        self._tokenizer = None
        if self._readout == "distributed":
            self._tokenizer = StudentTokenizer.read(folder / TOKENIZER, self._tokens)
        self.orders: Counter[tuple[int, ...]] = Counter()
        self.not_reencoded = 0

    def contents(self) -> Iterator[_Content]:
        first_row = 0
        for batch in read_batches(self._folder):
            names = ["pair_id", "dataset_name", *(f"{r}_{n}" for r in ROLES for n in ("id", "text", "image_path"))]
            pairs = zip(*(batch[name].to_pylist() for name in names), strict=True)
            for pair, *sides in zip(pairs, *(self._side(batch, role, first_row) for role in ROLES), strict=True):
                spans, thoughts = zip(*sides, strict=True)
                yield _Content(pair, spans if self._kind.has_spans else None, thoughts if self._kind.thinks else None)
            first_row += batch.num_rows

    def _side(self, batch: pa.RecordBatch, role: str, first_row: int) -> list[tuple[list[str], str]]:
        def fail(control: str, row: int) -> None:
            self._findings.add(control, f"{self.card.variant}, row {first_row + row}, {role}")

        texts = batch[f"{role}_target"].to_pylist()
        keys = batch["pair_id" if self.card.share_order else f"{role}_id"].to_pylist()
        found = []
        for row, (text, key, order) in enumerate(zip(texts, keys, _lists(batch[f"{role}_order"]), strict=True)):
            thought, lines = self._parts(text)
            if not self._tokens_stand_right(text, thought, lines):
                fail("token_order", row)
            if not self._order_is_right(tuple(order), key, lines):
                fail("permutations", row)
            found.append(([line for _, line in sorted(zip(order, lines, strict=False))], thought))
        if self.card.token_ids:
            ids = _lists(batch[f"{role}_target_ids"])
            for row, positions in enumerate(_lists(batch[f"{role}_readout_positions"])):
                if not self._positions_are_right(ids[row], positions):
                    fail("readout_positions", row)
            for row in self._with_other_ids(texts, ids):
                fail("same_spans", row)
        return found

    def _without_tokens(self, text: str) -> str:
        for token in self._tokens:
            text = (text if self._readout == "distributed" else text.replace(f" {token}", "")).replace(token, "")
        return text

    def _parts(self, text: str) -> tuple[str, list[str]]:
        """(chain of thought, spans)"""
        bare = self._without_tokens(text)
        lines = bare.split("\n") if bare else []
        if not self._kind.thinks:
            return "", lines
        cut = -self._k if self._kind.has_spans else len(lines)
        return "\n".join(lines[:cut]), lines[cut:]

    def _tokens_stand_right(self, text: str, thought: str, lines: list[str]) -> bool:
        tokens = self._tokens
        if len(lines) != self._k * self._kind.has_spans or not well_formed(text, tokens):
            return False
        if thought and any(mark in thought for mark in (*self.card.unit_schema.tokens, *self._prefixes)):
            return False
        if self._readout == "distributed":
            return text.endswith(tokens[-1])
        pieces = arranged(lines, semantic(len(lines)), thought)
        one_a_line = self._readout != "trailing5" and len(tokens) == len(lines)
        return text == (boundary_text if one_a_line else tokens_last_text)(pieces, tokens)

    def _order_is_right(self, order: tuple[int, ...], key: str, lines: list[str]) -> bool:
        expected = semantic(self._k) if self._kind.has_spans else ()
        if self._organization == "mixed":
            expected = mixed(self._k, self.card.seed or 0, key, bool(self.card.allow_identity))
            if order and not self._seen.add(key):  # a repeated input is no new draw
                self.orders[order] += 1
        return order == expected and all(map(str.startswith, lines, (self._prefixes[index] for index in order)))

    def _positions_are_right(self, ids: list[int], positions: list[int]) -> bool:
        token_ids = (self.card.token_ids or ())[-len(self._tokens) :]
        if any(ids.count(token_id) != 1 for token_id in token_ids):
            return False
        found = [ids.index(token_id) for token_id in token_ids]
        if self._readout == "distributed":
            length = len(ids) - self._k
            return positions == found == [k * length // self._k + k - 1 for k in range(1, self._k + 1)]
        in_order = found == sorted(found) and found[-1] == len(ids) - 1
        return in_order and positions == (found[-1:] if self._readout == "trailing" else found)

    def _with_other_ids(self, texts: list[str], ids: list[list[int]]) -> Iterator[int]:
        """Distributed rows whose ids are not their spans'. That a text does not encode back is merely counted."""
        if self._tokenizer is None:
            return
        for row, encoded in enumerate(self._tokenizer.ids(texts)):
            if encoded != ids[row]:
                self.not_reencoded += 1
                bare = [token_id for token_id in ids[row] if token_id not in self._tokenizer.token_ids]
                if bare != self._tokenizer.ids([self._without_tokens(texts[row])])[0]:
                    yield row


def audit(folders: Sequence[Path]) -> Audit:
    findings = _Findings()
    variants = [_Variant(folder, findings) for folder in folders]
    rows = 0
    for contents in zip_longest(*(variant.contents() for variant in variants)):
        for control, one, other in _disagreements(contents):
            findings.add(control, f"{variants[one].card.variant} and {variants[other].card.variant}, row {rows}")
        rows += 1
    p_values = {}
    for variant in variants:
        card = variant.card
        if variant.orders:
            p = p_values[card.variant] = uniformity_p(
                variant.orders, len(card.unit_schema.units), bool(card.allow_identity)
            )
            if p is not None and p < _IMPLAUSIBLE_P:
                findings.add("permutations", f"{card.variant} is not uniform (p = {p:.1g})")
    return Audit(
        passed=not any(findings.counts.values()),
        variants=[variant.card.variant for variant in variants],
        rows=rows,
        failures=findings.counts,
        examples=findings.examples,
        uniformity_p=p_values,
        not_reencoded={v.card.variant: v.not_reencoded for v in variants if v.card.variant.endswith("distributed")},
    )


def _disagreements(contents: Sequence[_Content | None]) -> Iterator[tuple[str, int, int]]:
    """(control, variant, variant): each is held against the first that has the same part."""
    first = contents[0]
    holders: dict[str, tuple[int, object]] = {}
    for number, content in enumerate(contents):
        if first is None or content is None or content.pair != first.pair:
            if content is not first:
                yield "same_pairs", number, 0
            continue
        for name, part in (("spans", content.spans), ("thoughts", content.thoughts)):
            if part is not None:
                holder, expected = holders.setdefault(name, (number, part))
                if part != expected:
                    yield "same_spans", number, holder


def _lists(column: pa.ListArray) -> list[list[int]]:
    """Many times faster than `to_pylist`."""
    values = np.asarray(column.values).tolist()
    offsets = np.asarray(column.offsets).tolist()
    return [values[start:end] for start, end in pairwise(offsets)]
