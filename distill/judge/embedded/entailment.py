"""What a text bears out, by an entailment model."""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from distill.judge.embedded.splitting import content_words, parts
from distill.teacher.embedded.smolvlm import load_network

MODEL = "facebook/bart-large-mnli"

_MENTIONS = "The text mentions {}."
_SHORT = 4  # content words. A shorter part is seldom a sentence, and the model knows only sentences.
_WINDOW, _OVERLAP = 200, 40  # words. A longer text is read in windows, and the best one counts.
_BATCH = 16


class Reading(NamedTuple):
    """Log-odds."""

    entailed: float
    contradicted: float


class Entailment:
    def scores(self, text: str, claims: Sequence[str]) -> list[float]:
        """A claim is as well supported as its weakest part."""
        forms = {part: _forms(part) for claim in claims for part in parts(claim)}
        read = self.read([(window, form) for window in _windows(text) for both in forms.values() for form in both])
        best = {
            part: max(read[window, form].entailed for window in _windows(text) for form in both)
            for part, both in forms.items()
        }
        return [min(best[part] for part in parts(claim)) for claim in claims]

    def read(self, pairs: Sequence[tuple[str, str]]) -> dict[tuple[str, str], Reading]:
        """By premise and hypothesis."""
        read: dict[tuple[str, str], Reading] = {}
        by_length = iter(sorted(dict.fromkeys(pairs), key=lambda pair: len(pair[0]) + len(pair[1])))
        while batch := list(islice(by_length, _BATCH)):
            encoded = self._tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
            logits = self._network(**encoded.to(self._network.device), use_cache=False).logits
            columns = [self._network.config.label2id[label] for label in ("entailment", "contradiction")]
            log_odds = logits.double().softmax(1).logit(eps=1e-9)[:, columns]
            read.update(zip(batch, (Reading(*row) for row in log_odds.tolist()), strict=True))
        return read

    @cached_property
    def _tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(MODEL, split_special_tokens=True)

    @cached_property
    def _network(self) -> Any:
        from transformers import AutoModelForSequenceClassification

        return load_network(AutoModelForSequenceClassification, MODEL)


def _forms(part: str) -> list[str]:
    return [part, _MENTIONS.format(part.rstrip("."))] if len(content_words(part)) <= _SHORT else [part]


def _windows(text: str) -> list[str]:
    words = text.split()
    return [" ".join(words[at : at + _WINDOW]) for at in range(0, max(1, len(words) - _OVERLAP), _WINDOW - _OVERLAP)]
