"""`evaluate`: Recall@1 for each task, its means, and what the student's generations were like."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Any

import orjson

from distill.core.files import replacing
from distill.core.records import ROLES
from distill.core.shares import wilson
from distill.sources.mmeb import IN_DOMAIN, OUT_OF_DOMAIN
from distill.sources.retrieval_tasks import Item, Task
from distill.student.backend import Backend
from distill.student.evaluation.encodings import Encoding
from distill.student.evaluation.evaluation_set import EvaluationSet
from distill.student.evaluation.scoring import Hits, hits, order_variety, vectors
from distill.student.settings import EncodeSettings


class Evaluation:
    def __init__(
        self, student: Path, evaluation_set: EvaluationSet, settings: EncodeSettings, cache: Path | None = None
    ) -> None:
        backend = Backend(student, settings)
        self.record, self._tasks = backend.record, evaluation_set.tasks
        kept = evaluation_set.encoded(backend, cache or student / "encodings")
        self._kept = {item: kept[key] for item, key in evaluation_set.keys.items()}

    def hits(self, tokens: Sequence[str]) -> dict[str, Hits]:
        """By task, for each query."""
        found = {}
        for task in self._tasks:
            sides = ([self._kept[item].encoding for item in side] for side in (task.queries, task.candidates))
            queries, candidates = (vectors(side, tokens) for side in sides)
            found[task.name] = hits(queries, candidates, task.positives, task.pools, task.also_right())
        return found

    def report(self, tokens: Sequence[str]) -> dict[str, Any]:
        found = self.hits(tokens)
        encodings = [encoding for task in self._tasks for *_, encoding in self._generations(task)]
        tasks = {
            task.name: {
                "recall_at_1": float(found[task.name].mean()),
                "interval": wilson(int(found[task.name].sum()), len(task.queries)),
                "chance": task.chance(),
                "queries": len(task.queries),
                "candidates": len(task.candidates),
                **_rates([encoding for *_, encoding in self._generations(task)], tokens),
            }
            for task in self._tasks
        }
        size, _ = Counter(stored.batch_size for stored in self._kept.values()).most_common(1)[0]
        return {
            "variant": self.record.variant,
            "readouts": list(tokens),
            **_means(found),
            "queries": sum(len(task.queries) for task in self._tasks),
            **_rates(encodings, tokens),
            "orders": order_variety((stored.text for stored in encodings), self.record.labels, self.record.tokens),
            "batch_size": size,
            "seconds_per_batch": median(
                stored.batch_seconds for stored in self._kept.values() if stored.batch_size == size
            ),
            "tasks": tasks,
        }

    def ablation(self, tokens: Sequence[str]) -> dict[str, dict[str, float | None]]:
        """The overall Recall@1 with each token read alone, and with each left out."""

        def recall(read: Sequence[str]) -> float | None:
            return _means(self.hits(read))["recall_at_1"] if read else None

        return {
            token: {"alone": recall([token]), "left_out": recall([other for other in tokens if other != token])}
            for token in tokens
        }

    def write_generations(self, path: Path) -> None:
        with replacing(path) as file:
            for task in self._tasks:
                for side, item, encoding in self._generations(task):
                    place = {"dataset_name": task.name, "side": side, "input": item.text, "image_path": item.image_path}
                    written = {"text": encoding.text, "finish_reason": encoding.finish_reason}
                    file.write(orjson.dumps(place | written, option=orjson.OPT_APPEND_NEWLINE))

    def _generations(self, task: Task) -> Iterator[tuple[str, Item, Encoding]]:
        for side, items in zip(ROLES, (task.queries, task.candidates), strict=True):
            yield from ((side, item, self._kept[item].encoding) for item in dict.fromkeys(items))


def _means(found: Mapping[str, Hits]) -> dict[str, float | None]:
    """Each task counts the same, as in the paper."""
    groups = {"recall_at_1": tuple(found), "in_domain": IN_DOMAIN, "out_of_domain": OUT_OF_DOMAIN}
    recalls = {group: [found[name].mean() for name in names if name in found] for group, names in groups.items()}
    return {group: fmean(values) if values else None for group, values in recalls.items()}


def _rates(encodings: Sequence[Encoding], tokens: Sequence[str]) -> dict[str, float | None]:
    formed = [encoding.well_formed for encoding in encodings if encoding.well_formed is not None]
    return {
        "well_formed_rate": fmean(formed) if formed else None,
        "fallback_rate": fmean(any(token in encoding.missing for token in tokens) for encoding in encodings),
    }
