"""`report`: one run on one page."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from distill.report.gallery import GALLERY_PAIRS, marked_targets, pictures, shown_variants, stratum_size
from distill.report.origin import origin
from distill.report.page import write_page
from distill.report.recall import Recall
from distill.report.reopen import reading
from distill.report.sample import Strata
from distill.report.survey import OUTCOMES, Survey, axis_end, outcome_of, subset_groups
from distill.report.uniformity import uniformity_p
from distill.scratch import Tally
from distill.shards.selection import Run
from distill.store.listing import ROLES
from distill.store.resolve import ResolvedPair

REPORT = "report.html"

_MOST_UNITS_TESTED = 8  # beyond that the orders are too many to count one by one


class MixedOrders:
    """Over the distinct draws of the written pairs."""

    def __init__(self, run: Run) -> None:
        self._options, self._k = run.options, len(run.manifest.unit_schema.units)
        self._seen = Tally()
        self._orders: Counter[tuple[int, ...]] = Counter()
        self.draws = 0
        self.cells = [[0] * self._k for _ in range(self._k)]
        """By span, then by line."""

    def add(self, each: ResolvedPair) -> None:
        for side in each.pair.sides:
            if not self._seen.add(each.pair.id if self._options.share_order else str(side.id)):
                order = self._options._mixed(self._k, each.pair.id, side.id)
                self.draws += 1
                for line, unit in enumerate(order):
                    self.cells[unit][line] += 1
                if self._k <= _MOST_UNITS_TESTED:
                    self._orders[order] += 1

    @property
    def p(self) -> float | None:
        return uniformity_p(self._orders, self._k, self._options.allow_identity)


def report_run(run: Run, images: Path | None, visible: bool) -> Path:
    manifest, labels = run.manifest, run.manifest.unit_schema.labels
    groups = subset_groups(manifest.sizes)
    survey, recall, orders = Survey(labels, groups), Recall(labels), MixedOrders(run)
    strata: Strata[ResolvedPair] = Strata(stratum_size(groups.values()), OUTCOMES)
    for each in reading(run, visible):
        survey.add(each)
        strata.offer(groups[each.pair.subset], outcome_of(each), each.pair.id, each)
        if each.written:
            recall.add(each)
            orders.add(each)
    shown = list(islice(strata, GALLERY_PAIRS))
    values = {
        "name": run.folder.resolve().name,
        "origin": origin(manifest, run.options),
        "options": run.options,
        "tokenizer": run.options._tokenizer_name(),
        "labels": labels,
        "pairs": _pairs(survey, sum(manifest.sizes.values())),
        "survey": survey,
        "tops": {"words": axis_end(survey.words.values()), "tokens": axis_end(survey.first_try_tokens.values())},
        "inputs": survey.total().inputs(),
        "cost": survey.total().cost(),
        "rates": list(_rates(survey)),
        "refusals": sorted(survey.refusals.items(), key=lambda item: (-item[1].pairs, -item[1].first_tries)),
        "recall": recall.as_json(),
        "orders": orders,
        "variants": shown_variants(run),
        "subsets": list(dict.fromkeys(groups.values())),
        "outcomes": OUTCOMES,
        "pictures": pictures((each.pair for each in shown), [images or manifest.image_root]),
    }
    write_page(run.folder / REPORT, "report", values, (_card(run, each, groups) for each in shown))
    return run.folder / REPORT


def _pairs(survey: Survey, read: int) -> dict[str, int]:
    first_try, repaired, dropped = (survey.outcomes[name] for name in OUTCOMES[:3])
    return {
        "read": read,
        "source_faults": survey.source_faults,
        "pending": read - first_try - repaired - dropped,  # with those that a stopped run has yet to list
        "refused": dropped - survey.source_faults,
        "first_try": first_try,
        "repaired": repaired,
        "written": first_try + repaired,
    }


def _rates(survey: Survey) -> Iterator[tuple[str | None, str | None, dict[str, Any]]]:
    """(subset, side, counts), where None is all."""
    subsets = list(dict.fromkeys(survey.groups.values()))
    yield None, None, survey.total().inputs()
    for subset in [None, *subsets] if len(subsets) > 1 else subsets:
        for role in ROLES:
            yield subset, role, survey.total(subset, role).inputs()


def _card(run: Run, each: ResolvedPair, groups: dict[str, str]) -> dict[str, Any]:
    return {
        "each": each,
        "group": list(dict.fromkeys(groups.values())).index(groups[each.pair.subset]),
        "outcome": outcome_of(each),
        "targets": {side.role: marked_targets(run, each.pair, side) for side in each.inputs if each.written},
    }
