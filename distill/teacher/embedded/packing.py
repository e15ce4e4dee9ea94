"""Reading many prompts in one pass of a language model, with the start that they share computed once."""

from collections.abc import Sequence
from typing import Any

from distill.teacher.embedded.smolvlm import SmolVlm


class Tree:
    """Prompts about one input, packed into one sequence. Where they part, the tree branches."""

    def __init__(self, jpegs_base64: tuple[bytes, ...]) -> None:
        self.jpegs_base64 = jpegs_base64
        self.places: dict[tuple[int, int], int] = {}
        """From the place of a token's parent and the token's id to its own place."""

    def __len__(self) -> int:
        return len(self.places)

    def add(self, prompt: Sequence[int]) -> list[int]:
        """Returns the place of each of its tokens."""
        path = [-1]
        for token in prompt:
            path.append(self.places.setdefault((path[-1], token), len(self)))
        return path[1:]


def read(model: SmolVlm, trees: Sequence[Tree], cache: Any = None) -> Any:
    """The last layer's states, by tree and place. Each token sees only its ancestors, as if its prompt were alone."""
    import torch

    sees = torch.eye(max(map(len, trees)), dtype=torch.bool).repeat(len(trees), 1, 1)
    for of_tree, tree in zip(sees, trees, strict=True):
        for (parent, _), place in tree.places.items():
            if parent >= 0:
                of_tree[place] |= of_tree[parent]
    embeddings = [model.embeddings([token for _, token in tree.places], tree.jpegs_base64) for tree in trees]
    return forward(model, torch.nn.utils.rnn.pad_sequence(embeddings, batch_first=True), sees, cache)


def forward(model: SmolVlm, embeddings: Any, sees: Any, cache: Any) -> Any:
    """`sees` says which places each token attends to, the cached ones first. Their number gives its position."""
    sees = sees.to(embeddings.device)
    # By position, since the name of the cache's argument differs between versions of transformers.
    arguments = None, sees[:, None], sees.sum(2) - 1, cache
    return model.network.model.text_model(*arguments, inputs_embeds=embeddings, use_cache=cache is not None)[0]
