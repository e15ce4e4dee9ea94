"""Servers that are of no use: saying so, restarting the run's own, and stopping when none is left."""

import asyncio
from collections.abc import Sequence
from time import monotonic

from distill.core.errors import TeacherError, log
from distill.teacher.vllm.endpoint import Endpoint
from distill.teacher.vllm.faults import FaultSettings
from distill.teacher.vllm.own_server import OwnServer

_TICK_S = 0.1
_LONGEST_WINDOW_S = 120  # a limit for each minute has cleared by then
_QUIET_S = 0.5  # a shorter outage is not worth a message


class Outages:
    def __init__(self, servers: Sequence[Endpoint], faults: FaultSettings, own_server: OwnServer | None) -> None:
        self._servers = list(servers)
        self._faults = faults
        self._own_server = own_server
        self._reported: set[Endpoint] = set()

    @property
    def status(self) -> str:
        down = [f"{server.http.url}: {server.cause}" for server in self._servers if server in self._reported]
        return "; ".join(down) or ("a rate limit" if all(s.line.pace.limited_since for s in self._servers) else "")

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_TICK_S)
            self._drop_those_set_aside()
            if self._own_server:
                await self._restart_if_down(self._own_server, self._servers[0])
            else:
                self._wait_out()
                self._require_a_way_through()

    def _drop_those_set_aside(self) -> None:
        for server in [server for server in self._servers if server.is_set_aside]:
            self._servers.remove(server)
            if not self._servers:
                raise TeacherError(f"{server.http.url} is not sound: {server.cause}. No pair was dropped for this.")
            log.warning("%s is set aside, and the others go on: %s.", server.http.url, server.cause)

    async def _restart_if_down(self, process: OwnServer, server: Endpoint) -> None:
        since = server.silent_since
        if process.ended or (since is not None and monotonic() - since > self._faults.stall_s):
            self._reported.add(server)
            server.go_down(cause := "it ended" if process.ended else server.cause)
            await process.restart(cause)
            self._reported.clear()
            server.restarted()

    def _wait_out(self) -> None:
        down_s = {server: monotonic() - since for server in self._servers if (since := server.silent_since)}
        for server in self._reported - down_s.keys():
            self._reported.remove(server)
            if not server.is_set_aside:
                log.info("%s is back.", server.http.url)
        wait_s = self._faults.outage_wait_s
        for server, seconds in down_s.items():
            if seconds > _QUIET_S and server not in self._reported:
                self._reported.add(server)
                log.warning("%s is down (%s). Waiting for it, up to %g s.", server.http.url, server.cause, wait_s)
        if len(self._reported) == len(self._servers) and min(down_s.values()) > wait_s:
            raise TeacherError(f"No server has answered for {wait_s:g} s. {self.status}.")

    def _require_a_way_through(self) -> None:
        """A rate limit is no outage, but one that lets nothing through is a quota for the day or the month."""
        paces, wait_s = (
            [server.line.pace for server in self._servers],
            max(self._faults.outage_wait_s, _LONGEST_WINDOW_S),
        )
        if all(pace.limited_since and monotonic() - pace.limited_since + pace.wait_s > wait_s for pace in paces):
            raise TeacherError(
                f"The rate limit of {self._servers[0].http.url} lets nothing through for over {wait_s:g} s "
                f"({paces[0].cause}). --outage-wait sets how long to wait."
            )
