"""Translating captions, by a served teacher or a small local model. Each translation is stored as it arrives."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from distill.core.errors import TeacherError, UsageError, log
from distill.core.ids import digest
from distill.core.records import AttemptKey, Reply
from distill.encoders.loading import loading, weights_digest
from distill.evidence.text import escape_tokens
from distill.evidence.think_tags import without_thinking
from distill.runtime.devices import device_with_room
from distill.runtime.event_loop import for_each, from_thread, run_to_end
from distill.runtime.workers import batched
from distill.store.keyed import KeyedStore
from distill.teacher.choice import TeacherChoice
from distill.teacher.interface import Request, Trial, Unanswerable, at_work
from distill.teacher.vllm.client import VllmTeacher
from distill.teacher.vllm.discover import discover
from distill.teacher.vllm.faults import FaultSettings

_OPENING = "Translate the English caption below into {}. Answer with the translation alone, on one line."
_T5, _T5_KNOWS = "google-t5/t5-small", ("German", "French", "Romanian")


def translate(
    texts: Sequence[str], language: str, name: str | None, urls: Sequence[str], folder: Path, only_stored: bool
) -> dict[str, str]:
    """By English text. One that the translator fails on is left out, and is tried again unless `only_stored`."""
    language = language.strip().title()
    if urls:
        teacher = run_to_end(discover(urls, TeacherChoice.of(name), FaultSettings(), None))
        translator = digest("served", teacher.weights or teacher.model, _OPENING, language)
    else:
        model, tokenizer, prefix = _load(name or _T5, language)
        translator = digest("local", weights_digest(model), prefix)
    with KeyedStore(folder / "translations" / translator) as stored:

        def known() -> dict[str, str]:
            latest = {text: stored.all(_key(text))[-1:] for text in texts}
            return {
                text: found[0]["translation"] for text, found in latest.items() if found and found[0]["translation"]
            }

        lacking = [] if only_stored else sorted(set(texts) - set(known()), key=lambda text: (len(text), text))
        bar = tqdm(lacking, "translating", delay=2, disable=None)
        if urls and lacking:
            run_to_end(_ask(bar, _OPENING.format(language), teacher, urls, stored))
        for batch in () if urls else batched(bar, 64):
            tokens = tokenizer([prefix + text for text in batch], padding=True, truncation=True, return_tensors="pt")
            ids = model.generate(
                **tokens.to(model.device), max_length=2 * tokens.input_ids.shape[1], num_beams=1, do_sample=False
            )
            for text, translation in zip(batch, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True):
                stored.add(_key(text), translation=translation.strip())
        found = known()
    if not found:
        cause = (
            f"{folder} was trained with another translator"
            if only_stored
            else "The translator has translated no caption"
        )
        raise TeacherError(f"{cause}.")
    if failed := sorted(set(texts) - set(found)):
        log.warning("%d caption(s) have no translation, and are left out. The first: %r.", len(failed), failed[0][:100])
    return found


def _load(name: str, language: str) -> tuple[Any, Any, str]:
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    if name == _T5 and language not in _T5_KNOWS:
        raise UsageError(
            f"{_T5} knows {', '.join(_T5_KNOWS)}. For {language}, give --translator NAME or --endpoint URL."
        )
    with loading(name):
        model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    return (
        model.to(device_with_room()),
        tokenizer,
        f"translate English to {language}: " if "t5" in model.config.model_type else "",
    )


async def _ask(texts: Iterable[str], opening: str, teacher: Any, urls: Sequence[str], stored: KeyedStore) -> None:
    client = VllmTeacher(urls, teacher, FaultSettings(), None, False, None, stored)

    async def ask(text: str) -> None:
        key = AttemptKey(opening, _key(text), 0, 0)
        request = Request(opening, escape_tokens(text, ()), (), teacher.sampling, 0)
        client.learn(trial := Trial([request], lambda replies: bool(_translation(replies[0]))), proven=False)
        try:
            answer = await client.ask(key, request)
            stored.add(key.input, translation=(translation := _translation(answer.reply)))
            client.checked(key, trial, [answer], passed=bool(translation))
        except Unanswerable as error:
            log.info("No translation of %r: %s.", text[:60], error)

    async with at_work(client, stored.sync):
        await for_each(from_thread(iter(texts)), ask, lambda: client.capacity)


def _translation(reply: Reply) -> str:
    """Empty unless the answer is one whole line with words in it. GLM wraps its answer in marks."""
    text = without_thinking(reply.answer)
    for mark in ("<answer>", "</answer>", "<|begin_of_box|>", "<|end_of_box|>"):
        text = text.replace(mark, "")
    is_sound = reply.finish_reason == "stop" and "\n" not in text.strip() and any(map(str.isalpha, text))
    return text.strip() if is_sound else ""


def _key(text: str) -> str:
    return digest("translated", text)
