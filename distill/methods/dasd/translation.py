"""Translating captions, by a served teacher or a small local model. Each translation is stored as it arrives."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from tqdm import tqdm

from distill.core.errors import TeacherError, UsageError, log
from distill.core.ids import digest
from distill.core.records import AttemptKey, Reply
from distill.core.settings import FORMAT_VERSION, require_known_version
from distill.encoders.frozen import best_device
from distill.encoders.loading import loading, weights_digest
from distill.evidence.text import escape_tokens
from distill.evidence.think_tags import without_thinking
from distill.runtime.event_loop import run_to_end
from distill.runtime.workers import batched
from distill.store.journal import encode, journal_files, next_journal, scan
from distill.teacher.choice import TeacherChoice
from distill.teacher.interface import Example, Request, Unanswerable
from distill.teacher.vllm.client import VllmTeacher
from distill.teacher.vllm.discover import discover
from distill.teacher.vllm.faults import FaultSettings

_OPENING = "Translate the English caption below into {}. Answer with the translation alone, on one line."
_T5, _T5_KNOWS = "google-t5/t5-small", ("German", "French", "Romanian")


class _Stored:
    """One translator's translations, by a hash of the English text. It is also the served translator's `Ledger`."""

    def __init__(self, folder: Path, translator: str) -> None:
        self.id, self.by_key, self._crashes = translator, dict[str, str](), Counter[AttemptKey]()
        self._journal = next_journal(folder / "translations" / translator, "all")
        self.close = self._journal.close
        for path in journal_files(self._journal.path.parent):
            for _, _, record in scan(path):
                require_known_version(record["format_version"], path)
                self.by_key[record["key"]] = record["translation"]

    def add(self, key: str, translation: str) -> None:
        """An empty one takes back an earlier one."""
        self._journal.write(encode({"format_version": FORMAT_VERSION, "key": key, "translation": translation}))
        self.by_key[key] = translation

    def lacking(self, texts: Sequence[str]) -> list[str]:
        return sorted((text for text in dict.fromkeys(texts) if not self.by_key.get(_key(text))), key=len)

    def distrust(self, attempt: AttemptKey, reason: str) -> None:
        self.add(attempt.input, "")

    def note_crash(self, attempt: AttemptKey) -> None:
        self._crashes[attempt] += 1

    def crashes(self, attempt: AttemptKey) -> int:
        return self._crashes[attempt]


def translate(
    texts: Sequence[str], language: str, name: str | None, urls: Sequence[str], folder: Path, only_stored: bool
) -> dict[str, str]:
    """By English text. One that the translator fails on is left out, and is tried again unless `only_stored`."""
    language = language.strip().title()
    if urls:
        teacher = run_to_end(discover(urls, TeacherChoice.of(name), FaultSettings(), None))
        stored = _Stored(folder, digest("served", teacher.weights or teacher.model, _OPENING, language))
    else:
        model, tokenizer, prefix = _load(name or _T5, language)
        stored = _Stored(folder, digest("local", weights_digest(model), prefix))
    with (
        closing(stored),
        tqdm(
            desc="translating",
            total=len(lacking := [] if only_stored else stored.lacking(texts)),
            delay=2,
            disable=None,
        ) as bar,
    ):
        if urls and lacking:
            run_to_end(_ask(lacking, _OPENING.format(language), teacher, urls, stored, bar))
        for batch in () if urls else batched(lacking, 64):
            tokens = tokenizer([prefix + text for text in batch], padding=True, truncation=True, return_tensors="pt")
            ids = model.generate(
                **tokens.to(model.device), max_length=2 * tokens.input_ids.shape[1], num_beams=1, do_sample=False
            )
            for text, translation in zip(batch, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True):
                stored.add(_key(text), translation.strip())
            bar.update(len(batch))
    if len(failed := stored.lacking(texts)) == len(set(texts)):
        raise TeacherError(
            f"{folder} was trained with another translator."
            if only_stored
            else "The translator has translated no caption."
        )
    if failed:
        log.warning("%d caption(s) have no translation, and are left out. The first: %r.", len(failed), failed[0][:100])
    return {text: translation for text in texts if (translation := stored.by_key.get(_key(text)))}


def _load(name: str, language: str) -> tuple[Any, Any, str]:
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    if name == _T5 and language not in _T5_KNOWS:
        raise UsageError(
            f"{_T5} knows {', '.join(_T5_KNOWS)}. For {language}, give --translator NAME or --endpoint URL."
        )
    with loading(name):
        model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    return (
        model.to(best_device()),
        tokenizer,
        f"translate English to {language}: " if "t5" in model.config.model_type else "",
    )


async def _ask(texts: list[str], opening: str, teacher: Any, urls: Sequence[str], stored: _Stored, bar: Any) -> None:
    client, active, ended = VllmTeacher(urls, teacher, FaultSettings(), None, False, None, stored), 0, asyncio.Event()

    async def ask(text: str) -> None:
        nonlocal active
        key, request = (
            AttemptKey(stored.id, _key(text), 0, 0),
            Request(opening, escape_tokens(text, ()), None, teacher.sampling, 0),
        )
        client.learn(example := Example([request], lambda replies: bool(_translation(replies[0]))), proven=False)
        try:
            answer = await client.ask(key, request)
            stored.add(key.input, translation := _translation(answer.reply))
            client.checked(key, example, [answer], passed=bool(translation))
        except Unanswerable as error:
            log.info("No translation of %r: %s.", text[:60], error)
        active -= 1
        ended.set()
        bar.update()

    try:
        async with asyncio.TaskGroup() as background:
            helper = background.create_task(client.work_in_background())
            async with asyncio.TaskGroup() as group:
                for text in texts:
                    while active >= client.capacity:
                        ended.clear()
                        await ended.wait()
                    active += 1
                    group.create_task(ask(text))
            helper.cancel()
    finally:
        late_error = await client.close()
    if late_error:
        raise late_error


def _translation(reply: Reply) -> str:
    """Empty unless the answer is one whole line with words in it. GLM wraps its answer in marks."""
    text = without_thinking(reply.answer)
    for mark in ("<answer>", "</answer>", "<|begin_of_box|>", "<|end_of_box|>"):
        text = text.replace(mark, "")
    is_sound = reply.finish_reason == "stop" and "\n" not in text.strip() and any(map(str.isalpha, text))
    return text.strip() if is_sound else ""


def _key(text: str) -> str:
    return digest("translated", text)
