"""`report`: one run on one page."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from distill.core.errors import log
from distill.core.records import ROLES
from distill.judge.alarm import alarm_text
from distill.labels.counting import counted_labels
from distill.labels.figures import label_figures
from distill.labels.population import Population
from distill.report.figures import OUTCOMES, Figures, axis_end, outcome_of, subset_groups
from distill.report.gallery import GALLERY_PAIRS, marked_targets, pictures, shown_variants, stratum_size
from distill.report.html import write_page
from distill.report.recall import Recall
from distill.report.samples import StratifiedSample
from distill.report.support_panel import SupportPanel
from distill.runtime.scratch import IdCounter
from distill.shards.origin import origin_of
from distill.shards.reopen import pairs_with_progress
from distill.shards.summary import InputCounts
from distill.store.folder import REPORT
from distill.store.run import ResolvedPair, Run
from distill.validation.uniformity import uniformity_p

_MOST_UNITS_TESTED = 8  # beyond that the orders are too many to count one by one


class MixedOrders:
    """Counts the Mixed orders of the written pairs. An input that repeats counts once."""

    def __init__(self, run: Run) -> None:
        self._options, self._k = run.options, len(run.manifest.unit_schema.units)
        self._seen = IdCounter()
        self._orders: Counter[tuple[int, ...]] = Counter()
        self.draws = 0
        self.cells = [[0] * self._k for _ in range(self._k)]
        """By span, then by line."""

    def add(self, resolved: ResolvedPair) -> None:
        for side in resolved.pair.sides:
            if not self._seen.add(resolved.pair.id if self._options.share_order else str(side.id)):
                order = self._options.mixed_order(self._k, resolved.pair.id, side.id)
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
    figures, recall, orders = Figures(labels, groups), Recall(labels), MixedOrders(run)
    support = SupportPanel(run, groups)
    strata: StratifiedSample[ResolvedPair] = StratifiedSample(stratum_size(groups.values()), OUTCOMES)
    for resolved in pairs_with_progress(run, visible):
        figures.add(resolved)
        support.add(resolved)
        strata.offer(groups[resolved.pair.subset], outcome_of(resolved), resolved.pair.id, resolved)
        if resolved.written:
            recall.add(resolved)
            orders.add(resolved)
    counted = counted_labels(population := Population.of(run))
    shown = list(islice(strata, GALLERY_PAIRS))
    recall_figures, weakest = recall.as_json(), support.least_supported()
    if alarm := (signs := support.alarms(recall_figures)) and alarm_text(signs):
        log.warning("%s", alarm)
    pictured = [resolved.pair for resolved in (*shown, *(weak.resolved for weak in weakest))]
    values = {
        "name": run.folder.resolve().name,
        "origin": origin_of(run),
        "options": run.options,
        "tokenizer": run.options.public_tokenizer_name(),
        "labels": labels,
        "pairs": _pairs(figures, run.size),
        "figures": figures,
        "tops": {"words": axis_end(figures.words.values()), "tokens": axis_end(figures.first_try_tokens.values())},
        "inputs": figures.total().inputs,
        "cost": figures.total(),
        "rates": list(_rates(figures)),
        "refusals": sorted(figures.refusals.items(), key=lambda item: (-item[1].pairs, -item[1].first_tries)),
        "recall": recall_figures,
        "alarm": alarm,
        "false_units": label_figures(population, counted),
        "support": support.report(counted),
        "weakest": weakest,
        "orders": orders,
        "variants": shown_variants(run),
        "subsets": list(dict.fromkeys(groups.values())),
        "outcomes": OUTCOMES,
        "pictures": pictures(pictured, [images or run.image_root]),
    }
    write_page(run.folder / REPORT, "report", values, (_card(run, resolved, groups) for resolved in shown))
    return run.folder / REPORT


def _pairs(figures: Figures, read: int) -> dict[str, int]:
    first_try, repaired, dropped = (figures.outcomes[name] for name in OUTCOMES[:3])
    return {
        "read": read,
        "source_faults": figures.source_faults,
        "pending": read - first_try - repaired - dropped,  # with those that a stopped run has yet to list
        "refused": dropped - figures.source_faults,
        "first_try": first_try,
        "repaired": repaired,
        "written": first_try + repaired,
    }


def _rates(figures: Figures) -> Iterator[tuple[str | None, str | None, InputCounts]]:
    """(subset, side, counts), where None is all."""
    subsets = list(dict.fromkeys(figures.groups.values()))
    yield None, None, figures.total().inputs
    for subset in [None, *subsets] if len(subsets) > 1 else subsets:
        for role in ROLES:
            yield subset, role, figures.total(subset, role).inputs


def _card(run: Run, resolved: ResolvedPair, groups: dict[str, str]) -> dict[str, Any]:
    return {
        "resolved": resolved,
        "group": list(dict.fromkeys(groups.values())).index(groups[resolved.pair.subset]),
        "outcome": outcome_of(resolved),
        "targets": {
            side.role: marked_targets(run, resolved.pair, side) for side in resolved.inputs if resolved.written
        },
    }
