"""What DALR and DASD are measured by: each distinct text looks for its right answers among the distinct targets."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from distill.methods.examples import Example, by_image, groups_of
from distill.metrics.estimates import Queries
from distill.metrics.recall import Floats, measures


class Search(NamedTuple):
    """Its places are those of the examples. A query that has no wrong answer, or no right one, is left out."""

    asked: list[int]
    targets: list[int]
    right: list[list[int]]
    """For each that is asked, indices into the `targets`."""
    queries: Queries
    but: Sequence[int] = ()

    def measured(self, asking: Floats, answering: Floats) -> dict[str, Floats]:
        """From a vector for each example, on either side."""
        return measures(asking[self.asked], answering[self.targets], self.right, but=self.but)


def across(examples: Sequence[Example], asking: Sequence[Hashable], answering: Sequence[Hashable]) -> Search:
    """From one side of the examples to the other. Each side is given by what makes two of it equal."""
    queries, targets, right = _firsts(asking), _firsts(answering), defaultdict[Hashable, set[int]](set)
    numbers = {target: number for number, target in enumerate(targets)}
    for query, target in zip(asking, answering, strict=True):
        right[query].add(numbers[target])
    kept = [query for query in queries if len(right[query]) < len(targets)]
    asked, groups = [queries[query] for query in kept], groups_of(examples)
    answers = [sorted(right[query]) for query in kept]
    return Search(asked, list(targets.values()), answers, Queries([groups[place] for place in asked]))


def among_captions(examples: Sequence[Example]) -> Search:
    """Each caption looks for another of its image."""
    captions, of_image = _firsts(each.caption for each in examples), defaultdict[str, set[int]](set)
    numbers = {caption: number for number, caption in enumerate(captions)}
    for each in examples:
        of_image[by_image(each)].add(numbers[each.caption])
    others = defaultdict[int, set[int]](set)
    for together in of_image.values():
        for own in together:
            others[own] |= together - {own}
    kept = [own for own in sorted(others) if 0 < len(others[own]) < len(captions) - 1]
    places, groups = list(captions.values()), groups_of(examples)
    asked = [places[own] for own in kept]
    return Search(asked, places, [sorted(others[own]) for own in kept], Queries([groups[at] for at in asked]), kept)


def _firsts(values: Iterable[Hashable]) -> dict[Hashable, int]:
    firsts: dict[Hashable, int] = {}
    for place, value in enumerate(values):
        firsts.setdefault(value, place)
    return firsts
