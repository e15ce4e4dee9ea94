"""`evaluate`: Recall@1 for each task, its means, and what the student's generations were like."""

from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from statistics import fmean, median, mode
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from distill.core.files import replacing
from distill.core.records import ROLES
from distill.core.shares import wilson
from distill.metrics.recall import ranks
from distill.sources.mmeb import IN_DOMAIN, OUT_OF_DOMAIN
from distill.sources.retrieval_tasks import Item, Task
from distill.student.backend import Backend
from distill.student.evaluation.evaluation_set import EvaluationSet
from distill.student.evaluation.scoring import order_variety, vectors
from distill.student.generations import Generation
from distill.student.settings import EncodeSettings

Hits = NDArray[np.bool_]


class Evaluation:
    def __init__(
        self, student: Path, evaluation_set: EvaluationSet, settings: EncodeSettings, cache: Path | None = None
    ) -> None:
        backend = Backend(student, settings)
        self.record, self._tasks = backend.record, evaluation_set.tasks
        self._keys, self._stored = evaluation_set.keys, evaluation_set.encoded(backend, cache or student / "encodings")
        self._texts = {item: self._stored.generation(key, with_states=False) for item, key in self._keys.items()}

    def hits(self, tokens: Sequence[str]) -> dict[str, Hits]:
        """By task, for each query."""
        found = {}
        for task in self._tasks:
            sides = (
                (self._stored.generation(self._keys[item]) for item in side) for side in (task.queries, task.candidates)
            )
            queries, candidates = (vectors(side, tokens) for side in sides)
            found[task.name] = ranks(queries, candidates, task.right(), task.pools) == 1
        return found

    def report(self, tokens: Sequence[str]) -> dict[str, Any]:
        found = self.hits(tokens)
        generations = [generation for task in self._tasks for *_, generation in self._generations(task)]
        tasks = {
            task.name: {
                "recall_at_1": float(found[task.name].mean()),
                "interval": wilson(int(found[task.name].sum()), len(task.queries)),
                "chance": task.chance(),
                "queries": len(task.queries),
                "candidates": len(task.candidates),
                **_rates([generation for *_, generation in self._generations(task)], tokens),
            }
            for task in self._tasks
        }
        batches = [itemgetter("batch_size", "batch_seconds")(self._stored.all(key)[0]) for key in self._keys.values()]
        usual = mode(size for size, _ in batches)
        return {
            "variant": self.record.variant,
            "readouts": list(tokens),
            **_means(found),
            "queries": sum(len(task.queries) for task in self._tasks),
            **_rates(generations, tokens),
            "orders": order_variety((stored.text for stored in generations), self.record.labels, self.record.tokens),
            "batch_size": usual,
            "seconds_per_batch": median(seconds for size, seconds in batches if size == usual),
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
                for side, item, generation in self._generations(task):
                    place = {"dataset_name": task.name, "side": side, "input": item.text, "image_path": item.image_path}
                    written = {"text": generation.text, "finish_reason": generation.finish_reason}
                    file.write(orjson.dumps(place | written, option=orjson.OPT_APPEND_NEWLINE))

    def _generations(self, task: Task) -> Iterator[tuple[str, Item, Generation]]:
        for side, items in zip(ROLES, (task.queries, task.candidates), strict=True):
            yield from ((side, item, self._texts[item]) for item in dict.fromkeys(items))


def _means(found: Mapping[str, Hits]) -> dict[str, float | None]:
    """Each task counts the same, as in the paper."""
    groups = {"recall_at_1": tuple(found), "in_domain": IN_DOMAIN, "out_of_domain": OUT_OF_DOMAIN}
    recalls = {group: [found[name].mean() for name in names if name in found] for group, names in groups.items()}
    return {group: fmean(values) if values else None for group, values in recalls.items()}


def _rates(generations: Sequence[Generation], tokens: Sequence[str]) -> dict[str, float | None]:
    formed = [generation.well_formed for generation in generations if generation.well_formed is not None]
    return {
        "well_formed_rate": fmean(formed) if formed else None,
        "fallback_rate": fmean(any(token in generation.missing for token in tokens) for generation in generations),
    }
