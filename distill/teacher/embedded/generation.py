"""Writing the answers to a batch of requests. Each step reads the weights once, and adds a token to every answer."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from distill.core.records import Reply
from distill.core.teacher_settings import Sampling
from distill.teacher.embedded.packing import Tree, forward, read
from distill.teacher.embedded.smolvlm import SmolVlm
from distill.teacher.interface import Request


class Draft:
    """One answer while it is written. It draws from its own seed, so its batch does not change its luck."""

    def __init__(self, request: Request, path: list[int], deliver: Callable[[Reply], None]) -> None:
        import torch

        self.path = path
        """The places of its prompt and its answer in its tree."""
        self.written: list[int] = []
        self._sampling, self._deliver, self._prompt_tokens = request.sampling, deliver, len(path)
        self._filters, self._luck = _filters(request.sampling), torch.Generator().manual_seed(request.seed)

    def goes_on(self, logits: Any, model: SmolVlm) -> bool:
        """Choose the next token. If it is the last, deliver the reply."""
        import torch

        logits = self._filters(torch.tensor([self.written], dtype=torch.long), logits[None])[0]
        drawn = (
            logits.softmax(0).multinomial(1, generator=self._luck) if self._sampling.temperature else logits.argmax()
        )
        self.written.append(int(drawn))
        stopped = self.written[-1] == model.network.generation_config.eos_token_id
        if not stopped and len(self.written) < self._sampling.max_tokens:
            return True
        answer = model.processor.tokenizer.decode(self.written, skip_special_tokens=True)
        self._deliver(Reply(answer, "", "stop" if stopped else "length", self._prompt_tokens, len(self.written)))
        return False


def steps(model: SmolVlm, trees: Sequence[Tree], drafts: Sequence[Sequence[Draft]]) -> Iterator[None]:
    """`drafts` holds those of each tree. Yields after every token, so that the caller may stop."""
    import torch
    from transformers import DynamicCache

    states = read(model, trees, cache := DynamicCache())
    last = torch.stack([states[row, draft.path[-1]] for row, of_tree in enumerate(drafts) for draft in of_tree])
    while True:
        logits = iter(model.network.lm_head(last).float().cpu())
        drafts = [[draft for draft in of_tree if draft.goes_on(next(logits), model)] for of_tree in drafts]
        if not any(drafts):
            return
        if not all(drafts):
            cache.batch_select_indices([row for row, of_tree in enumerate(drafts) if of_tree])
            drafts = list(filter(None, drafts))
        yield
        last = _read_new_tokens(model, drafts, cache)


def _read_new_tokens(model: SmolVlm, drafts: Sequence[Sequence[Draft]], cache: Any) -> Any:
    """The state at each draft's newest token. A tree with fewer drafts than the others is padded."""
    import torch

    cached, width = cache.get_seq_length(), max(map(len, drafts))
    sees = torch.nn.functional.pad(torch.eye(width, dtype=torch.bool), (cached, 0)).repeat(len(drafts), 1, 1)
    ids = torch.zeros(len(drafts), width, dtype=torch.long)
    for row, of_tree in enumerate(drafts):
        for column, draft in enumerate(of_tree):
            draft.path.append(cached + column)
            sees[row, column, draft.path] = True
            ids[row, column] = draft.written[-1]
    states = forward(model, model.network.get_input_embeddings()(ids.to(model.network.device)), sees, cache)
    return torch.cat([states[row, : len(of_tree)] for row, of_tree in enumerate(drafts)])


def _filters(sampling: Sampling) -> Any:
    import transformers as hf

    filters = hf.LogitsProcessorList([hf.RepetitionPenaltyLogitsProcessor(float(sampling.repetition_penalty))])
    if sampling.temperature:
        filters.append(hf.TemperatureLogitsWarper(float(sampling.temperature)))
        filters += [hf.TopKLogitsWarper(sampling.top_k)] if sampling.top_k > 0 else []
        filters += [hf.TopPLogitsWarper(sampling.top_p), hf.MinPLogitsWarper(sampling.min_p)]
    return filters
