"""Sharing out the servers' room among the requests that wait for it."""

import asyncio
import math
from bisect import insort
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from distill.teacher.vllm.endpoint import Endpoint
from distill.teacher.vllm.http import Transient


@dataclass(slots=True)
class _PriorityClaim:
    granted: asyncio.Future[Endpoint]
    server: Endpoint | None
    most_in_flight: float
    rank: float


class Slots:
    """Time spent waiting here is the client's, and counts towards no time-out."""

    def __init__(self, servers: Sequence[Endpoint]) -> None:
        self._servers = servers
        self._waiting: deque[asyncio.Future[Endpoint]] = deque()
        self._claims: list[_PriorityClaim] = []
        self._caps: dict[Endpoint, list[float]] = {server: [] for server in servers}
        for server in servers:
            server.on_change = self.hand_out

    async def take(self) -> Endpoint:
        if not self._waiting and not self._claims and (server := self._emptiest(set())):
            server.in_flight += 1
            return server
        granted: asyncio.Future[Endpoint] = asyncio.get_running_loop().create_future()
        self._waiting.append(granted)
        self.hand_out()
        return await granted

    async def take_first(
        self, rank: float, server: Endpoint | None = None, most_in_flight: float = math.inf
    ) -> Endpoint:
        """Ahead of other requests, the highest rank first, and on a server that has at most `most_in_flight` in all.

        With no `server`, one that answers serves all such claims, so that the others go on at full speed.
        """
        claim = _PriorityClaim(asyncio.get_running_loop().create_future(), server, most_in_flight, rank)
        insort(self._claims, claim, key=lambda waiting: -waiting.rank)
        self.hand_out()
        return await claim.granted

    def release(self, server: Endpoint, most_in_flight: float = math.inf) -> None:
        server.in_flight -= 1
        if most_in_flight < math.inf:
            self._caps[server].remove(most_in_flight)
        self.hand_out()

    def hand_out(self) -> None:
        reserved = self._grant_claims() if self._claims else set()
        while self._waiting:
            if not self._waiting[0].cancelled():
                if not (server := self._emptiest(reserved)):
                    return
                server.in_flight += 1
                self._waiting[0].set_result(server)
            self._waiting.popleft()

    def _grant_claims(self) -> set[Endpoint]:
        """Returns the servers that must empty further for a claim."""
        reserved: set[Endpoint] = set()
        first_up = min((s for s in self._servers if s.up), key=lambda s: (s.paused, s.refused_at), default=None)
        for claim in self._claims:
            server = claim.server or first_up
            if claim.granted.cancelled() or not server:
                continue
            if not server.up:
                claim.granted.set_exception(Transient(server.cause))
            elif server in reserved or server.in_flight >= min(claim.most_in_flight, self._room(server)):
                reserved.add(server)
            else:
                server.in_flight += 1
                self._caps[server] += [claim.most_in_flight] if claim.most_in_flight < math.inf else []
                claim.granted.set_result(server)
        self._claims = [claim for claim in self._claims if not claim.granted.done()]
        return reserved

    def _emptiest(self, reserved: set[Endpoint]) -> Endpoint | None:
        """A server that turns requests away always looks empty, so it comes last."""
        free = [
            server
            for server in self._servers
            if server.up and server.in_flight < self._room(server) and not server.paused and server not in reserved
        ]
        return min(free, key=lambda server: (server.refused_at, server.in_flight / server.limit.size), default=None)

    def _room(self, server: Endpoint) -> float:
        return min([server.limit.now, *self._caps[server]])
