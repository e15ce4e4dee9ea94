"""The student's network: its boundary tokens, what trains, and the readout."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForImageTextToText

from distill.core.errors import UsageError
from distill.encoders.loading import loading, weights_digest
from distill.student.record import StudentRecord, read_record
from distill.training.folder import STUDENT_RECORD


def readout(states: torch.Tensor) -> torch.Tensor:
    """(inputs, K, width) states at the readout positions into unit vectors: their mean, then one L2 norm."""
    return torch.nn.functional.normalize(states.float().mean(dim=1), dim=-1)


@contextmanager
def final_states(model: Any, passed_on: Callable[[torch.Tensor], torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    """The last layer's states in each forward pass, taken where they enter the language-model head.

    `output_hidden_states` would keep every layer's. The head gets only `passed_on(states)`, since logits for a
    whole prompt take more memory than all else in a step.
    """
    seen = []

    def take(_: Any, arguments: tuple[torch.Tensor]) -> torch.Tensor:
        seen.append(arguments[0])
        return passed_on(arguments[0])

    with model.get_output_embeddings().register_forward_pre_hook(take):
        yield seen


def add_boundary_tokens(model: Any, tokenizer: Any, tokens: Sequence[str]) -> None:
    """Their input rows start as copies of EOS's. The head keeps the spare rows that it has, as the authors' does."""
    ids, rows = tokenizer.convert_tokens_to_ids(list(tokens)), model.get_input_embeddings().num_embeddings
    if len(tokenizer) > rows:  # Qwen has rows to spare, and SmolVLM has none
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    embedding, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    with torch.no_grad():
        for table, new in ((embedding, ids), (head, [each for each in ids if each >= rows])):
            table[new] = table[tokenizer.eos_token_id].clone()


def load_base(record: StudentRecord, tokenizer: Any, dtype: torch.dtype) -> tuple[Any, str | None]:
    """What training starts from, and for adapters the hash of its weights.

    A student that is trained further keeps the tokens that it has learnt.
    """
    folder = Path(record.model)
    earlier = read_record(folder) if (folder / STUDENT_RECORD).is_file() else None
    if earlier and earlier.settings.lora_rank:
        raise UsageError(f"{folder} holds only adapters. Train from a whole model.")
    model = _load(record.model, dtype)
    found = weights_digest(model) if record.settings.lora_rank else None
    if record.base_digest not in (None, found):
        raise UsageError(
            f"{record.model} no longer has the weights that these adapters were trained on. "
            f"Restore them, or give their folder as `model` in the student's {STUDENT_RECORD}."
        )
    add_boundary_tokens(
        model, tokenizer, [token for token in record.tokens if not earlier or token not in earlier.tokens]
    )
    return model, found


def load_trained(folder: Path, record: StudentRecord, tokenizer: Any, dtype: torch.dtype) -> Any:
    if not record.settings.lora_rank:
        return _load(str(folder), dtype)
    from peft import PeftModel

    base, _ = load_base(record, tokenizer, dtype)
    with loading(str(folder)):
        return PeftModel.from_pretrained(base, str(folder), torch_device="cpu").merge_and_unload()


def trainable(model: Any, lora_rank: int | None, token_ids: Sequence[int], dora: bool = False) -> Any:
    """The projector and the language model train, in full or through adapters. The vision encoder is frozen."""
    for name, parameter in model.get_encoder(modality="image").named_parameters():
        parameter.requires_grad_("merger" in name)  # Qwen keeps its projectors inside the encoder
    if not lora_rank:
        return model
    from peft import LoraConfig, get_peft_model

    names = {module: name for name, module in model.named_modules()}
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    linear = [layer for layer in names if isinstance(layer, torch.nn.Linear) and layer is not head]
    tables = [embedding] if head.weight is embedding.weight else [embedding, head]
    config = LoraConfig(
        r=lora_rank,
        lora_alpha=2 * lora_rank,
        use_dora=dora,
        target_modules=[names[layer] for layer in linear if layer.weight.requires_grad],
        trainable_token_indices={names[table]: list(token_ids) for table in tables},
    )
    return get_peft_model(model, config)


def token_rows(model: Any) -> list[torch.nn.Parameter]:
    """The rows that train beside adapters: those of the input embedding, and of the head unless it is tied."""
    return [rows for name, rows in model.named_parameters() if "trainable_tokens" in name and rows.requires_grad]


def _load(name: str, dtype: torch.dtype) -> Any:
    with loading(name):  # kernels from the hub would be fetched code too, and make results depend on the network
        return AutoModelForImageTextToText.from_pretrained(
            name, dtype=dtype, trust_remote_code=False, use_kernels=False
        )
