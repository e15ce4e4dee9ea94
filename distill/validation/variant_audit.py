"""Checking the rows of one variant against that variant's definition."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from distill.core.records import ROLES
from distill.evidence.parser import well_formed
from distill.shards.variant_folder import TOKENIZER, read_card
from distill.targets.organization import Order, arranged, mixed, semantic
from distill.targets.readout import boundary_text, tokens_last_text
from distill.targets.tokenizer import StudentTokenizer
from distill.targets.variants import split_variant


@dataclass
class Findings:
    """Of one batch of rows, in all variants."""

    failures: list[tuple[str, str]] = field(default_factory=list)
    """(control, where)"""
    draws: defaultdict[int, dict[str, Order]] = field(default_factory=lambda: defaultdict(dict))
    """For each Mixed variant by its number, the order of each input."""
    not_reencoded: Counter[str] = field(default_factory=Counter)
    overlaps: list[float] = field(default_factory=list)
    """Of each chain of thought with its evidence."""


class Content(NamedTuple):
    """What variants must agree on, where they have it."""

    pair: tuple[object, ...]
    spans: tuple[list[str], ...] | None
    """Of each side, in schema order."""
    thoughts: tuple[str, ...] | None


class VariantAudit:
    def __init__(self, number: int, name: str, folder: Path) -> None:
        self.card = card = read_card(folder)
        self._number, self._name = number, name
        self._kind = split_variant(card.variant)
        self._organization, self._readout = self._kind
        self._tokens = card.written_tokens
        self._k = len(card.unit_schema.units)
        self._prefixes = [f"[{label}] " for label in card.unit_schema.labels]
        self._tokenizer = None
        if self._readout == "distributed":
            self._tokenizer = StudentTokenizer.read(folder / TOKENIZER, self._tokens)

    def contents(self, batch: pa.RecordBatch, first_row: int, findings: Findings) -> Iterator[Content]:
        names = ["pair_id", "dataset_name", *(f"{r}_{n}" for r in ROLES for n in ("id", "text", "image_path"))]
        pairs = zip(*(_texts(batch[name]) for name in names), strict=True)
        has_spans, thinks = self._kind.has_spans, self._kind.thinks
        for pair, *sides in zip(pairs, *(self._side(batch, role, first_row, findings) for role in ROLES), strict=True):
            spans, thoughts = zip(*sides, strict=True)
            yield Content(pair, spans if has_spans else None, thoughts if thinks else None)

    def _side(
        self, batch: pa.RecordBatch, role: str, first_row: int, findings: Findings
    ) -> list[tuple[list[str], str]]:
        def fail(control: str, row: int) -> None:
            findings.failures.append((control, f"{self._name}, row {first_row + row}, {role}"))

        texts = _texts(batch[f"{role}_target"])
        keys = _texts(batch["pair_id" if self.card.share_order else f"{role}_id"])
        orders = map(tuple, _lists(batch[f"{role}_order"]))
        found = []
        for row, (text, key, order) in enumerate(zip(texts, keys, orders, strict=True)):
            thought, lines = self._parts(text)
            if not self._tokens_stand_right(text, thought, lines):
                fail("token_order", row)
            if not self._order_is_right(order, key, lines):
                fail("permutations", row)
            if order and self._organization == "mixed":
                findings.draws[self._number].setdefault(key, order)
            found.append(([line for _, line in sorted(zip(order, lines, strict=False))], thought))
        if self.card.token_ids:
            ids = batch[f"{role}_target_ids"]
            for row in self._with_wrong_positions(ids, _lists(batch[f"{role}_readout_positions"])):
                fail("readout_positions", row)
            for row in self._with_other_ids(texts, ids, findings):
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
            expected = _mixed(self._k, self.card.seed or 0, key, bool(self.card.allow_identity))
        return order == expected and all(map(str.startswith, lines, (self._prefixes[index] for index in order)))

    def _with_wrong_positions(self, ids: pa.ListArray, positions: list[list[int]]) -> Iterator[int]:
        """Each token must stand once, where the readout puts it, and be read there."""
        offsets, values = np.asarray(ids.offsets), np.asarray(ids.flatten())
        starts, lengths = offsets[:-1] - offsets[0], np.diff(offsets)[:, None]
        token_ids = (self.card.token_ids or ())[-len(self._tokens) :]
        found, is_right = np.zeros((len(ids), len(token_ids)), np.int64), np.ones(len(ids), bool)
        for column, token_id in enumerate(token_ids):
            places = np.flatnonzero(values == token_id)
            rows = starts.searchsorted(places, "right") - 1
            found[rows, column] = places - starts[rows]
            is_right &= np.bincount(rows, minlength=len(ids)) == 1
        if self._readout == "distributed":
            k = np.arange(1, self._k + 1)
            is_right &= (found == k * (lengths - self._k) // self._k + k - 1).all(axis=1)
        else:
            is_right &= (np.diff(found) > 0).all(axis=1) & (found[:, -1] == lengths[:, 0] - 1)
        read = (found[:, -1:] if self._readout == "trailing" else found).tolist()
        return (row for row, right in enumerate(is_right.tolist()) if not right or positions[row] != read[row])

    def _with_other_ids(self, texts: list[str], column: pa.ListArray, findings: Findings) -> Iterator[int]:
        """Distributed rows whose ids are not their spans'. That a text does not encode back is merely counted."""
        if self._tokenizer is None:
            return
        ids = _lists(column)
        for row, encoded in enumerate(self._tokenizer.ids(texts)):
            if encoded != ids[row]:
                findings.not_reencoded[self._name] += 1
                bare = [token_id for token_id in ids[row] if token_id not in self._tokenizer.token_ids]
                if bare != self._tokenizer.ids([self._without_tokens(texts[row])])[0]:
                    yield row


_mixed = lru_cache(maxsize=2048)(mixed)  # the Mixed variants of a batch all draw the same orders


def _texts(column: pa.StringArray) -> list[str]:
    """Several times faster than `to_pylist`."""
    texts: list[str] = column.to_numpy(zero_copy_only=False).tolist()
    return texts


def _lists(column: pa.ListArray) -> list[list[int]]:
    """Many times faster than `to_pylist`."""
    values = np.asarray(column.values).tolist()
    offsets = np.asarray(column.offsets).tolist()
    return [values[start:end] for start, end in pairwise(offsets)]
