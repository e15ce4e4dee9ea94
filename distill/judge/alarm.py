"""The alarm that needs no judge: signs that evidence does not depend on its input."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_WORD = regex.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_LEAST_INPUTS = 6
_MOST_INPUTS = 200  # each is compared with every other
_NEAR_COPY = 0.8  # the share of their words that two targets have in common
_STEM = 4  # letters


class Sampled(NamedTuple):
    kind: str
    text: str
    """As the teacher saw it."""
    units: Sequence[str]


def words(units: Iterable[str]) -> list[str]:
    return _WORD.findall(" ".join(units).casefold())


def alarms_of_inputs(sample: Iterable[Sampled]) -> Iterator[str]:
    """Give distinct inputs. Each kind is looked at apart, since a server may lose the images and keep the texts."""
    by_kind: defaultdict[str, list[Sampled]] = defaultdict(list)
    for sampled in sample:
        by_kind[sampled.kind].append(sampled)
    for kind, inputs in by_kind.items():
        inputs = inputs[:_MOST_INPUTS]
        if len(inputs) < _LEAST_INPUTS:
            continue
        if 2 * (copies := _near_copies(inputs)) > len(inputs):
            yield f"{copies} of {len(inputs)} sampled targets for inputs of kind {kind} are near-copies of others"
        elif kind == "text" and 2 * (strangers := sum(map(_shares_no_word, inputs))) > len(inputs):
            yield f"{strangers} of {len(inputs)} sampled texts share no word with their evidence"


def alarm_of_recall(hits: int, queries: int, chance: float) -> Iterator[str]:
    """Only where there are enough candidates for a sound teacher to stand clear of luck."""
    by_luck = chance * queries + 3 * math.sqrt(chance * queries)
    if hits <= by_luck <= queries / 3:
        yield f"the retrieval proxy is at chance: {hits} of {queries} queries find their candidate by its evidence"


def alarm_text(signs: Sequence[str]) -> str:
    return (
        f"The evidence does not seem to depend on its input: {'; '.join(signs)}. "
        "Read some of it in the report, and check the teacher, its prompts and that the images reach it."
    )


def _near_copies(inputs: Sequence[Sampled]) -> int:
    """Two targets may well be alike where their texts are."""
    own = [set(words([sampled.text])) for sampled in inputs]
    evidence = [set(words(sampled.units)) for sampled in inputs]

    copies: set[int] = set()
    for one, other in combinations(range(len(inputs)), 2):
        if _in_common(evidence[one], evidence[other]) >= _NEAR_COPY and _in_common(own[one], own[other]) < _NEAR_COPY:
            copies |= {one, other}
    return len(copies)


def _in_common(one: set[str], other: set[str]) -> float:
    return len(one & other) / (len(one | other) or 1)


def _shares_no_word(sampled: Sampled) -> bool:
    """Short words such as "the" do not count, and a text that has no others cannot tell."""

    def stems(texts: Iterable[str]) -> set[str]:
        return {word[:_STEM] for word in words(texts) if len(word) >= _STEM}

    return len(own := stems([sampled.text])) >= 3 and not own & stems(sampled.units)
