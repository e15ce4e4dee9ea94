"""Reading many prompts about one image in one pass of a language model, with what they share computed once."""

from collections.abc import Iterator, Sequence
from typing import Any

from distill.teacher.smolvlm import SmolVlm

_MOST_TOKENS = 1024  # in one pass. Attention costs their square.


def last_states(model: SmolVlm, prompts: Sequence[Sequence[int]], jpeg_base64: bytes | None) -> Iterator[Any]:
    """For each prompt, the last layer's state at each of its tokens, as if it had been read alone."""
    tree: dict[tuple[int, int], int] = {}  # from a token's parent and its id to its place
    paths: list[list[int]] = []
    for number, prompt in enumerate(prompts, 1):
        paths.append([])
        place = -1
        for token in prompt:
            paths[-1].append(place := tree.setdefault((place, token), len(tree)))
        if len(tree) >= _MOST_TOKENS or number == len(prompts):
            states = _read(model, list(tree), jpeg_base64)
            yield from (states[path] for path in paths)
            tree, paths = {}, []


def _read(model: SmolVlm, tree: Sequence[tuple[int, int]], jpeg_base64: bytes | None) -> Any:
    """Each token attends to itself and its ancestors, and its position is their number."""
    import torch

    sees, device = torch.eye(len(tree), dtype=torch.bool), model.network.device
    for place, (parent, _) in enumerate(tree):
        if parent >= 0:
            sees[place] |= sees[parent]
    return model.network.model.text_model(
        inputs_embeds=model.embeddings(torch.tensor([[token for _, token in tree]], device=device), jpeg_base64),
        attention_mask=sees[None, None].to(device),
        position_ids=(sees.sum(1) - 1)[None].to(device),
        use_cache=False,
    ).last_hidden_state[0]
