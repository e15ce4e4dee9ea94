"""`evaluate`: recall and nDCG for each task, its means, and what the student's generations were like."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from statistics import fmean, mode
from typing import Any

import numpy as np
import orjson

from distill.core.errors import UsageError, log
from distill.core.files import replacing
from distill.core.records import ROLES, each_image
from distill.metrics.estimates import estimate
from distill.metrics.recall import MEASURES, Floats, measures
from distill.sources.mmeb import IN_DOMAIN, OUT_OF_DOMAIN
from distill.sources.retrieval_tasks import Item, Task
from distill.student.backend import Backend
from distill.student.evaluation.evaluation_set import EvaluationSet
from distill.student.evaluation.scoring import order_variety, vectors
from distill.student.generations import Generation
from distill.student.settings import EncodeSettings
from distill.training import processes
from distill.training.folder import cache_beside
from distill.training.seen import read_seen

Measures = dict[str, Floats]  # by name, for each query


class Evaluation:
    def __init__(
        self, student: Path, evaluation_set: EvaluationSet, settings: EncodeSettings, cache: Path | None = None
    ) -> None:
        backend, seen = Backend(student, settings), read_seen(student)
        self.record, self._set, self._tasks = backend.record, evaluation_set, evaluation_set.tasks
        self._trained_on = None if seen is None else evaluation_set.trained_on(seen)
        if self._trained_on and not processes.rank():
            share = f"{len(self._trained_on):,} of these {len(evaluation_set.keys):,} inputs"
            log.warning("%s was trained on %s, which may flatter it.", student, share)
        self._keys, self._stored = evaluation_set.keys, evaluation_set.encoded(backend, cache or _own_cache(student))
        self._texts = {item: self._stored.generation(key, with_states=False) for item, key in self._keys.items()}

    def measured(self, tokens: Sequence[str]) -> dict[str, Measures]:
        """By task. Its unreadable queries come last, as misses."""

        def read(items: Sequence[Item]) -> Floats:
            return vectors((self._stored.generation(self._keys[item]) for item in items), tokens)

        found = {}
        for task in self._tasks:
            own = {}
            if task.queries:
                own = measures(read(task.queries), read(task.candidates), task.right, task.pools, gains=task.gains)
            found[task.name] = {name: np.r_[own.get(name, []), np.zeros(task.unreadable)] for name in MEASURES}
        return found

    def report(self, tokens: Sequence[str]) -> dict[str, Any]:
        found = self.measured(tokens)
        generations = [generation for task in self._tasks for *_, generation in self._generations(task)]
        tasks = {
            task.name: self._figures([task], found, tokens)
            | {"chance": task.chance(), "without_rival": task.without_rival}
            for task in self._tasks
        }
        batches = [itemgetter("batch_size", "batch_seconds")(self._stored.all(key)[0]) for key in self._keys.values()]
        usual = mode(size for size, _ in batches)
        return {
            "variant": self.record.variant,
            "readouts": list(tokens),
            "split": self._set.split,
            **self._figures(self._tasks, found, tokens),
            "without_rival": self._set.without_rival,
            "in_domain": _mean_recall(found, IN_DOMAIN),
            "out_of_domain": _mean_recall(found, OUT_OF_DOMAIN),
            "orders": order_variety((stored.text for stored in generations), self.record.labels, self.record.tokens),
            "batch_size": usual,
            "seconds_per_batch": fmean(seconds for size, seconds in batches if size == usual),
            "tasks": tasks,
        }

    def ablation(self, tokens: Sequence[str]) -> dict[str, dict[str, float | None]]:
        """The overall Recall@1 with each token read alone, and with each left out."""

        def recall(read: Sequence[str]) -> float | None:
            return _mean_recall(self.measured(read), [task.name for task in self._tasks]) if read else None

        return {
            token: {"alone": recall([token]), "left_out": recall([other for other in tokens if other != token])}
            for token in tokens
        }

    def write_generations(self, path: Path) -> None:
        with replacing(path) as file:
            for task in self._tasks:
                for side, item, generation in self._generations(task):
                    first, *others = each_image(item.image_path) or [None]
                    place: dict[str, object] = {"dataset_name": task.name, "side": side, "input": item.text}
                    place |= {"image_path": first} | ({"image_paths": item.image_path} if others else {})
                    written = {"text": generation.text, "finish_reason": generation.finish_reason}
                    file.write(orjson.dumps(place | written, option=orjson.OPT_APPEND_NEWLINE))

    def _figures(self, tasks: Sequence[Task], found: Mapping[str, Measures], tokens: Sequence[str]) -> dict[str, Any]:
        """Each task counts the same, as in the paper."""
        queries, seen = self._set.queries(tasks), self._trained_on
        means = {
            name: estimate(np.concatenate([found[task.name][name] for task in tasks]), queries) for name in MEASURES
        }
        sides = {side: [item for task in tasks for item in getattr(task, side)] for side in ("queries", "candidates")}
        return {
            **{name: mean["value"] for name, mean in means.items()},
            "interval": means["recall_at_1"]["interval"],
            "intervals": {name: mean["interval"] for name, mean in means.items()},
            "queries": sum(task.size for task in tasks),
            "independent": means["recall_at_1"]["independent"],
            "unreadable": sum(task.unreadable for task in tasks),
            "candidates": len(sides["candidates"]),
            "trained_on": None
            if seen is None
            else {side: sum(item in seen for item in own) for side, own in sides.items()},
            **_rates([generation for task in tasks for *_, generation in self._generations(task)], tokens),
        }

    def _generations(self, task: Task) -> Iterator[tuple[str, Item, Generation]]:
        for side, items in zip(ROLES, (task.queries, task.candidates), strict=True):
            yield from ((side, item, self._texts[item]) for item in dict.fromkeys(items))


def _own_cache(student: Path) -> Path:
    """Format 2 kept it inside the student's folder."""
    cache, inside = cache_beside(student), student / "encodings"
    if not processes.rank():
        try:
            cache.mkdir(exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot make {cache} ({error.strerror}). Give another folder with --cache.") from None
        if inside.is_dir():
            log.info("Moving %s to %s, so that no test input is uploaded with the student.", inside, cache)
            shutil.copytree(inside, cache, dirs_exist_ok=True, copy_function=shutil.copyfile)
            shutil.rmtree(inside, ignore_errors=True)
    processes.wait_for_all()
    return cache


def _mean_recall(found: Mapping[str, Measures], names: Sequence[str]) -> float | None:
    recalls = [found[name]["recall_at_1"].mean() for name in names if name in found]
    return fmean(recalls) if recalls else None


def _rates(generations: Sequence[Generation], tokens: Sequence[str]) -> dict[str, float | None]:
    formed = [generation.well_formed for generation in generations if generation.well_formed is not None]
    return {
        "well_formed_rate": fmean(formed) if formed else None,
        "fallback_rate": fmean(generation.falls_back(tokens) for generation in generations) if generations else None,
    }
