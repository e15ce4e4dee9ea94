"""The progress bar: inputs settled, usable share, tokens per second and time left."""

import sys
from collections import deque
from contextlib import AbstractContextManager
from time import monotonic

from tqdm import tqdm

from distill.evidence.reply import Reply

_LOG_EVERY_S = 30  # where standard error is a file
_RATE_WINDOW = 60  # calls of `show`


class Progress(AbstractContextManager["Progress"]):
    def __init__(self, sides: int, visible: bool) -> None:
        self._bar = tqdm(total=sides, desc="asking", unit="input", disable=not visible, dynamic_ncols=True)
        self._every_s = 0 if sys.stderr.isatty() else _LOG_EVERY_S
        self._shown_at = monotonic()
        self._marks = deque([(monotonic(), 0)], _RATE_WINDOW)
        self._to_ask = sides
        self._tokens = self._usable = self._settled = 0
        self.requests = 0

    def skip(self, sides: int) -> None:
        """What needs no request leaves the total, so that the time left is true on a resumed run."""
        self._to_ask -= sides

    def reply(self, reply: Reply) -> None:
        self.requests += 1
        self._tokens += reply.completion_tokens

    def settled(self, usable: bool) -> None:
        self._settled += 1
        self._usable += usable

    def show(self, status: str) -> None:
        self._marks.append((monotonic(), self._tokens))
        if monotonic() - self._shown_at >= self._every_s:
            self._shown_at = monotonic()
            self._fill(status)
            self._bar.refresh()

    def __exit__(self, *_: object) -> None:
        self._fill("")
        self._bar.close()

    def _fill(self, status: str) -> None:
        since, tokens_then = self._marks[0]
        rate = (self._tokens - tokens_then) / max(monotonic() - since, 1e-9)
        usable = f"{self._usable / self._settled:.1%}" if self._settled else "-"
        self._bar.total, self._bar.n = self._to_ask, self._settled
        self._bar.set_postfix_str(f"usable {usable}, {rate:,.0f} tok/s{status and f', waiting for {status}'}", False)
