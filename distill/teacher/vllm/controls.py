"""Control inputs: asking one server again for what is known to be answerable. Their replies are not stored."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import NamedTuple

from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt

from distill.core.records import CONTENT_FILTER, Reply
from distill.runtime.event_loop import all_of
from distill.teacher.interface import Request, Symptom, Trial
from distill.teacher.vllm.endpoint import Endpoint
from distill.teacher.vllm.faults import FaultSettings
from distill.teacher.vllm.http import Filtered, RateLimited, Rejected, ServerFault, Throttled, Transient
from distill.teacher.vllm.slots import Slots
from distill.teacher.vllm.symptoms import worst_symptom


class Control(NamedTuple):
    passed: bool
    symptom: Symptom | None
    reply: Reply


@dataclass(frozen=True)
class Controls:
    server: Endpoint
    slots: Slots
    faults: FaultSettings

    async def ask(self, trials: Sequence[Trial], whole_batch: bool, most: int) -> list[Control]:
        """Ask for one, then in batches, until one passes or `most` have failed. Raises ServerFault on no reply."""
        controls, coming = [] if whole_batch else [await self._ask(trials[0])], cycle(trials)
        while len(controls) < max(2, most) and not any(control.passed for control in controls):
            controls += await all_of(map(self._ask, islice(coming, self.faults.control_inputs)), ServerFault)
        return controls

    async def _ask(self, trial: Trial) -> Control:
        retrying = AsyncRetrying(
            retry=retry_if_exception(lambda fault: isinstance(fault, Transient | Throttled) and self.server.up),
            stop=stop_after_attempt(self.faults.attempts),
            wait=lambda state: self.faults.pause_s(state.attempt_number - 1),
            reraise=True,
        )
        replies = await all_of(map(retrying.wraps(self._send), trial.requests), ServerFault)
        return Control(trial.is_usable(replies), *worst_symptom(replies))

    async def _send(self, request: Request) -> Reply:
        await self.slots.take_first(math.inf, self.server)
        try:
            return (await self.server.send(request)).reply
        except Filtered as fault:  # a filter stops one reply and passes the next
            return Reply(str(fault), finish_reason=CONTENT_FILTER)
        except RateLimited:
            if not self.server.line.pace.limited_since:
                raise
        except ServerFault as fault:
            # It may have come back with other flags, and then refuses the probe too.
            if not await self.server.is_well_after(fault) and isinstance(fault, Rejected):
                raise Transient(str(fault)) from None
            raise
        finally:
            self.slots.release(self.server)
        return await self._send(request)  # once the rate limit allows
