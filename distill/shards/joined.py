"""Columns that are joined to every variant's rows from tables beside the run: the user's own, and hard negatives."""

from collections.abc import Callable, Iterable, Sequence

import orjson
import pyarrow as pa

from distill.core.records import Pair
from distill.runtime.scratch import IdCounter
from distill.shards.summary import NegativeCounts
from distill.shards.variant_folder import COLUMNS, NEG_IDS
from distill.sources.kept_columns import FEATURES, FIRST_ROWS
from distill.store.kept_columns import read_kept
from distill.store.negatives import Positives, StoredNegatives
from distill.store.run import ResolvedPair, Run


class Joined:
    def __init__(self, run: Run, pairs: Callable[[], Iterable[ResolvedPair]]) -> None:
        """`pairs` gives those of this build. It is called only for a run that has negatives."""
        self._kept = read_kept(run.folder, run.manifest) if run.manifest.kept_columns else None
        self._first_rows = orjson.loads(self._kept.schema.metadata[FIRST_ROWS]) if self._kept else {}
        self.negatives = _Negatives(run, pairs()) if run.spec.mining else None

    def extend(self, schema: pa.Schema) -> pa.Schema:
        fields = [*schema, *([pa.field(NEG_IDS, COLUMNS[NEG_IDS][0])] if self.negatives else ())]
        if not self._kept:
            return pa.schema(fields, schema.metadata)
        features = orjson.loads(schema.metadata[b"huggingface"])["info"]["features"] if schema.metadata else {}
        features |= orjson.loads(self._kept.schema.metadata[FEATURES])
        metadata = {"huggingface": orjson.dumps({"info": {"features": features}})} if features else None
        return pa.schema([*fields, *self._kept.schema], metadata)

    def arrays(self, pairs: Sequence[Pair]) -> list[pa.Array]:
        """In the order of `extend`."""
        arrays = [pa.array(map(self.negatives.of, pairs), COLUMNS[NEG_IDS][0])] if self.negatives else []
        if self._kept:
            rows = self._kept.take([self._first_rows[pair.subset] + pair.row for pair in pairs])
            arrays += [column.combine_chunks() for column in rows.columns]
        return arrays


class _Negatives:
    """A build may hold other pairs than were mined. It names only candidates that it writes, and never a positive."""

    def __init__(self, run: Run, pairs: Iterable[ResolvedPair]) -> None:
        assert run.spec.mining
        self._mining = run.spec.mining
        self._stored = StoredNegatives(run.folder, self._mining, run.manifest.sizes)
        self._positives, self._written = Positives(), IdCounter()
        self._queries, self._too_few = IdCounter(), 0
        for resolved in pairs:
            self._positives.add(resolved.pair)
            if resolved.written:
                self._written.add(_in_subset(resolved.pair, resolved.pair.pos.id))

    def of(self, pair: Pair) -> list[str]:
        positives, mined = self._positives.of(str(pair.qry.id)), self._stored.of(pair.subset, str(pair.qry.id))
        ids = [each for each in mined if each not in positives and _in_subset(pair, each) in self._written]
        if not self._queries.add(_in_subset(pair, pair.qry.id)):
            self._too_few += len(ids) < self._mining.negatives
        return ids

    def counts(self) -> NegativeCounts:
        encoder, wanted = self._mining.encoder, self._mining.negatives
        return NegativeCounts(encoder=encoder, negatives=wanted, queries=len(self._queries), too_few=self._too_few)


def _in_subset(pair: Pair, input_id: str | None) -> str:
    return f"{input_id}{pair.subset.encode().hex()}"
