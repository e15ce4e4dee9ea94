"""What a report says of the truth of evidence: the judge's figures, the least supported inputs, and the alarm."""

import heapq
from collections import defaultdict
from collections.abc import Mapping
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from distill.judge.alarm import Sampled, alarm_of_recall, alarms_of_inputs
from distill.judge.figures import SupportFigures, SupportReport
from distill.labels.counting import Counted
from distill.report.samples import LowestIds
from distill.sources.texts import shown_text
from distill.store.run import ResolvedInput, ResolvedPair, Run
from distill.store.scores import subject_of

_SHOWN_INPUTS = 12
_SAMPLED_INPUTS = 800


class WeakInput(NamedTuple):
    resolved: ResolvedPair
    side: ResolvedInput


class SupportPanel:
    def __init__(self, run: Run, groups: Mapping[str, str]) -> None:
        self._run, self._groups = run, groups
        self._figures = SupportFigures(run)
        self._weakest: defaultdict[str, list[tuple[float, str, WeakInput]]] = defaultdict(list)
        """By kind, since a judge is stricter with some kinds than with others."""
        self._sample: LowestIds[ResolvedInput] = LowestIds(_SAMPLED_INPUTS)

    def add(self, resolved: ResolvedPair) -> None:
        for side in resolved.inputs:
            if side.repeated:
                continue
            self._figures.add(self._groups[resolved.pair.subset], side)
            if side.outcome.status == "usable":
                self._sample.offer(str(side.input.id), side)
            if support := side.ruling.support:
                weakest = self._weakest[side.input.kind]
                push = heapq.heappush if len(weakest) < _SHOWN_INPUTS else heapq.heappushpop
                push(weakest, (-support.weakest, str(side.input.id), WeakInput(resolved, side)))

    def report(self, counted: Counted) -> SupportReport | None:
        scoring = self._run.scoring
        return self._figures.report(scoring.judge, counted) if scoring and self._weakest else None

    def least_supported(self) -> list[WeakInput]:
        """Each kind takes a place in turn."""
        turns = zip_longest(*(sorted(weakest, reverse=True) for weakest in self._weakest.values()))
        ranked = (found for turn in turns for found in sorted(filter(None, turn), reverse=True))
        return [weak for _, _, weak in sorted(islice(ranked, _SHOWN_INPUTS), reverse=True)]

    def alarms(self, recall: Mapping[str, Any] | None) -> list[str]:
        # An image that is both a query and a candidate may well get the same evidence twice.
        sides = {subject_of(side.input): side for side in self._sample}.values()
        sample = (Sampled(side.input.kind, shown_text(side.input.text, side.input.kind), side.units) for side in sides)
        of_recall = alarm_of_recall(recall["overall"]["hits"], recall["queries"], recall["chance"]) if recall else ()
        return [*of_recall, *alarms_of_inputs(sample)]
