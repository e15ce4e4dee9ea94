"""What a student has generated, and where it is read. Both transformers and vLLM are read through this."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.evidence.parser import well_formed
from distill.metrics.recall import require_finite
from distill.student.generations import Generation
from distill.student.record import StudentRecord


class Written:
    def __init__(self, record: StudentRecord, tokenizer: Any, ids: list[int]) -> None:
        self._record, self._ended = record, tokenizer.eos_token_id in ids
        self.ids = ids[: ids.index(tokenizer.eos_token_id) + 1] if self._ended else ids
        """Up to the first EOS, and with it."""
        self._text = tokenizer.decode(self.ids[:-1] if self._ended else self.ids, clean_up_tokenization_spaces=False)
        self._wanted = {token: tokenizer.convert_tokens_to_ids(token) for token in record.written_tokens}

    def places(self, ids: Sequence[int]) -> list[int]:
        """A token is read where it first stands. One that is missing falls back to the last token generated."""
        return [ids.index(each) if each in ids else len(ids) - 1 for each in self._wanted.values()]

    def generation(self, states: NDArray[np.float32], name: str) -> Generation:
        """`states` are those at the `places`, and `name` is the input's."""
        advice = "Its weights are damaged, or overflow in float16: serve it with --dtype bfloat16."
        require_finite(states, f"The student's states for {name}", advice)
        is_fixed = bool(self._record.fixed_ids)
        return Generation(
            text=self._text,
            finish_reason="stop" if self._ended or is_fixed else "length",
            well_formed=None if is_fixed else well_formed(self._text, self._record.written_tokens),
            missing=tuple(token for token, each in self._wanted.items() if each not in self.ids),
            states=dict(zip(self._wanted, states, strict=True)),
        )
