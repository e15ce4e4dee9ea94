"""Where a small model runs. The GPU may be one that vLLM has filled."""

from contextlib import suppress
from functools import cache

from distill.core.errors import log

_NEEDED_BYTES = 3 << 30  # the embedded judge's two models, or an encoder, with a batch


@cache  # a judge's second model goes where its first is
def device_with_room() -> str:
    import torch

    if not torch.cuda.is_available():
        return "cpu"
    for number in range(torch.cuda.device_count()):
        with suppress(RuntimeError):  # it has no room even to be asked
            if torch.cuda.mem_get_info(number)[0] >= _NEEDED_BYTES:
                return f"cuda:{number}"
    log.warning("No GPU has %d GiB free, so this model runs on the CPU.", _NEEDED_BYTES >> 30)
    return "cpu"
