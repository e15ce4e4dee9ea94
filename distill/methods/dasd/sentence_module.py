"""A DASD model as a module of sentence-transformers. Saved folders name this file and class, so neither may move."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from sentence_transformers.base.modules import InputModule
from transformers import AutoConfig, AutoTokenizer

from distill.core.files import write_json
from distill.core.settings import FORMAT_VERSION, read_versioned
from distill.encoders.loading import HUB_OPTIONS, loading
from distill.methods.dasd.model import Dasd, empty_tower
from distill.runtime.workers import batched

_WEIGHTS, _SHAPE = "dasd.safetensors", "dasd.json"


class DasdEncoder(InputModule):  # type: ignore[misc]
    def __init__(self, network: Dasd, tokenizer: Any, max_tokens: int) -> None:
        super().__init__()
        self.network, self.tokenizer = network, tokenizer
        self.max_seq_length = min(max_tokens, network.tower.config.max_position_embeddings)

    @classmethod
    def load(cls, model_name_or_path: str, **options: Any) -> Self:
        with loading(model_name_or_path):
            folder = Path(cls.load_dir_path(model_name_or_path, **{n: options[n] for n in HUB_OPTIONS if n in options}))
            shape = read_versioned(folder / _SHAPE)
            tower, table = empty_tower(AutoConfig.from_pretrained(folder)), torch.empty(shape["table"])
            (network := Dasd(tower, table, shape["static"])).load_state_dict(load_file(folder / _WEIGHTS))
            return cls(network, AutoTokenizer.from_pretrained(folder / "words"), shape["max_tokens"])

    def save(self, output_path: str, *_: Any, **__: Any) -> None:
        folder, network = Path(output_path), self.network
        save_file(network.state_dict(), folder / _WEIGHTS)
        network.tower.config.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder / "words")  # apart, since the config is of another family
        shape = {"table": list(network.words.table.shape), "static": not network.disentangler}
        write_json(folder / _SHAPE, {"format_version": FORMAT_VERSION, **shape, "max_tokens": self.max_seq_length})
        write_json(folder / "modules.json", [{"idx": 0, "name": "0", "path": "", "type": f"{__name__}.DasdEncoder"}])

    def preprocess(self, inputs: Sequence[str], prompt: str | None = None, **_: Any) -> dict[str, Any]:
        options = {"padding": True, "padding_side": "right", "truncation": True, "max_length": self.max_seq_length}
        tokens = self.tokenizer(
            [(prompt or "") + text for text in inputs], return_tensors="pt", split_special_tokens=True, **options
        )
        return {name: tokens[name] for name in ("input_ids", "attention_mask")}

    def forward(self, features: dict[str, Any], **_: Any) -> dict[str, Any]:
        vectors = self.network(features["input_ids"], features["attention_mask"])["r_T"]
        return {**features, "sentence_embedding": torch.nn.functional.normalize(vectors, dim=-1)}

    def get_embedding_dimension(self) -> int:
        return int(self.network.out_width)

    def features(self, texts: Sequence[str]) -> dict[str, NDArray[np.float32]]:
        device, found = self.network.words.table.device, []
        with torch.no_grad():
            for batch in batched(texts, 64):
                found.append(self.network(**{name: each.to(device) for name, each in self.preprocess(batch).items()}))
        return {name: torch.cat([each[name] for each in found]).cpu().numpy() for name in found[0]}
