"""What a run folder has cost, and the limit on that. Each process keeps one small file in `spending/`.

Before a request leaves, the most that it can cost is held in that file. So the limit covers what is in flight in any
partition, and what was in flight when a process was killed.
"""

import asyncio
import secrets
import threading
import time
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from distill.core.errors import OutOfMoney, UsageError, log
from distill.core.files import write_json
from distill.core.money import Cost, Price, Usage, money
from distill.core.settings import FORMAT_VERSION, FrozenModel, read_versioned
from distill.store.folder import NESTED_PREVIEW, REPLIES, SPENDING, is_run, store_files
from distill.store.journal import scan
from distill.store.lock import is_held, locked, one_at_a_time

Role = Literal["teacher", "judge"]

_SAVE_S = 0.5
_POLL_S = 0.05
_MOST_HELD = 0.25  # of the money that is left. What is held at a kill counts for ever, so it must not be all.


@dataclass
class _Tally:
    role: Role
    model: str
    price: Price | None
    requests: int = 0
    cost: float = 0
    unpriced: Usage = Usage()  # noqa: RUF009 - it cannot change
    """Tokens that were used while no price was known."""


class _Page(FrozenModel):
    """One process's file."""

    format_version: int = FORMAT_VERSION
    tallies: list[_Tally]
    held: float
    """For the requests in flight."""
    unconfirmed: float
    """What was held for those that were cut off."""
    replies: list[str]
    """The files of replies that it accounts for."""


class Account:
    """One model's part of a purse."""

    def __init__(self, purse: "Purse", tally: _Tally) -> None:
        self._purse, self._tally = purse, tally
        self.price, self.hold = tally.price, purse.hold

    def settle(self, held: float, usage: Usage | None) -> None:
        if usage and any(usage):
            self.count(usage)
        # Without money, the file can wait for the end. After a kill, `take_up` counts the replies in its place.
        self._purse.release(held, is_confirmed=usage is not None, is_urgent=bool(held or self._tally.cost))

    def count(self, usage: Usage) -> None:
        tally, before = self._tally, self._tally.unpriced
        tally.requests += 1
        if self.price or usage.cost:
            tally.cost += self.price.of(usage) if self.price else usage.cost or 0
        else:
            tally.unpriced = Usage(before[0] + usage[0], before[1] + usage[1], before[2] + usage[2])


class Purse(AbstractContextManager["Purse"]):
    def __init__(self, folder: Path, label: str, limit: float | None) -> None:
        self._folder, self.limit = folder, limit
        self._path = folder / SPENDING / f"{time.time_ns()}-{secrets.token_hex(4)}-{label}.json"
        self._tallies: list[_Tally] = []
        self._replies: list[str] = []
        self._holds: list[float] = []
        self._unconfirmed = 0.0
        self._waiting: deque[tuple[float, asyncio.Future[None]]] = deque()
        self._cashier: asyncio.Task[None] | None = None
        self._is_saved, self._is_closed = True, False
        self._woken = asyncio.Event()
        self._writing, self._alive = threading.Lock(), ExitStack()
        self._others = _pages(folder, is_exact=limit is not None)

    @property
    def spent(self) -> float | None:
        """In the whole folder, as far as this process has heard. None while no price is known."""
        cost = _cost([*self._others, (self._page(), True)])
        return cost.total if cost else None

    def account(self, role: Role, model: str, price: Price | None) -> Account:
        if price and not any(tally.price for tally in self._tallies):
            self._alive.callback((self._path.parent / f".{self._path.stem}.lock").unlink, missing_ok=True)
            self._alive.enter_context(locked(self._path.parent, self._path.stem))
        self._tallies.append(tally := _Tally(role, model, price))
        self._is_saved &= not price or bool(self.last_price(role, model))  # a first price covers what had none
        return Account(self, tally)

    def last_price(self, role: Role, model: str) -> Price | None:
        tallies = (tally for page, _ in reversed(self._others) for tally in page.tallies)
        return next((each.price for each in tallies if each.price and (each.role, each.model) == (role, model)), None)

    def accounts_for(self, replies: Path) -> None:
        self._replies.append(replies.name)

    def take_up(self, account: Account, recipes: Collection[str]) -> None:
        """Count the replies that no process has accounted for, such as those of a killed run that had no price."""
        with one_at_a_time(_home(self._folder), SPENDING):
            paths = store_files(self._folder / REPLIES, with_preview=True)
            known = {name for page, _ in _pages(self._folder) for name in page.replies}
            for path in (path for path in paths if path.name not in known):
                ours = (record for _, _, record in scan(path) if record["recipe"] in recipes and "reply" in record)
                for reply in (record["reply"] for record in ours):
                    account.count(Usage(reply["prompt_tokens"], reply["completion_tokens"], 0, reply.get("cost")))
                    if path.name not in self._replies[-1:]:
                        self.accounts_for(path)
            if self._replies:
                self._write(self._page())

    async def hold(self, amount: float, first: bool) -> None:
        granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.insert(0 if first else len(self._waiting), (amount, granted))
        self._wake()
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled() and not granted.exception():
                self.release(amount, is_confirmed=True)
            raise

    def release(self, held: float, is_confirmed: bool, is_urgent: bool = True) -> None:
        if held:
            self._holds.remove(held)
            self._unconfirmed += 0 if is_confirmed else held
        self._is_saved = False
        if is_urgent:
            self._wake()

    def __exit__(self, *_: object) -> None:
        with self._alive:
            if not self._is_saved:
                self._write(self._page(), is_last=True)

    def _wake(self) -> None:
        if not self._cashier or self._cashier.done():
            self._woken = asyncio.Event()
            self._cashier = asyncio.create_task(self._serve())
        if self._waiting:
            self._woken.set()

    async def _serve(self) -> None:
        """All that waits is held in one write. With nothing waiting, what was paid is saved twice a second."""
        while self._waiting or not self._is_saved:
            timer = asyncio.get_running_loop().call_later(_POLL_S if self._waiting else _SAVE_S, self._woken.set)
            await self._woken.wait()
            timer.cancel()
            self._woken.clear()
            self._waiting = deque(each for each in self._waiting if not each[1].done())
            asked, self._is_saved = list(self._waiting), True
            try:
                count = await asyncio.to_thread(self._commit, self._page(), [amount for amount, _ in asked])
            except asyncio.CancelledError:
                self._is_saved = False
                raise
            except Exception as error:
                for _, granted in (each for each in asked if not each[1].done()):
                    granted.set_exception(error)
                self._is_saved = False
                if not asked:  # on a full disk, it is the replies' writer that stops the run
                    return
                continue
            for amount, granted in asked[:count]:
                if granted.done():
                    self._is_saved = False
                else:
                    self._holds.append(amount)
                    granted.set_result(None)

    def _commit(self, page: _Page, amounts: Sequence[float]) -> int:
        """Hold as many of the amounts as the limit allows, in their order. Returns how many."""
        is_limited = bool(amounts) and self.limit is not None
        with one_at_a_time(_home(self._folder), SPENDING) if is_limited else nullcontext():
            if any(tally.price for tally in page.tallies):
                self._others = _pages(self._folder, self._path, is_limited)
            count = self._affordable(page, amounts) if is_limited else len(amounts)
            self._write(page.model_copy(update={"held": page.held + sum(amounts[:count])}))
        return count

    def _affordable(self, page: _Page, amounts: Sequence[float]) -> int:
        pages = [*self._others, (page, True)]
        cost, held = _cost(pages), sum(each.held for each, is_alive in pages if is_alive)
        assert cost and self.limit is not None
        left = self.limit - cost.total - cost.unconfirmed
        if not held and amounts[0] > left:
            raise OutOfMoney(
                f"Stopped at --max-cost {money(self.limit)}: this folder has cost {cost}, and the next request could "
                f"cost {money(amounts[0])}. Give a higher --max-cost to go on."
            )
        for count, amount in enumerate(amounts):
            is_only = not (count or page.held)
            if (held := held + amount) > (left if is_only else _MOST_HELD * left):
                return count
        return len(amounts)

    def _page(self) -> _Page:
        tallies = [_Tally(**vars(tally)) for tally in self._tallies]
        return _Page(tallies=tallies, held=sum(self._holds), unconfirmed=self._unconfirmed, replies=self._replies)

    def _write(self, page: _Page, is_last: bool = False) -> None:
        with self._writing:
            if not self._is_closed:
                write_json(self._path, page.model_dump(mode="json"))
            self._is_closed |= is_last


def read_cost(folder: Path) -> Cost | None:
    """None if no price is known."""
    return _cost(_pages(folder))


def cost_of_a_score(folder: Path, model: str) -> float | None:
    """The mean for one request to that judge."""
    tallies = [tally for page, _ in _pages(folder) for tally in page.tallies]
    ours = [tally for tally in tallies if (tally.role, tally.model) == ("judge", model) and tally.cost]
    return sum(tally.cost for tally in ours) / sum(tally.requests for tally in ours) if ours else None


def _home(folder: Path) -> Path:
    """A preview inside a run spends that run's money."""
    folder = folder.resolve()
    return folder.parent if folder.name == NESTED_PREVIEW and is_run(folder.parent) else folder


def _pages(folder: Path, but: Path | None = None, is_exact: bool = False) -> list[tuple[_Page, bool]]:
    """Oldest first, each with whether its process lives."""
    home, pages = _home(folder), []
    paths = (path for place in (home, home / NESTED_PREVIEW) for path in (place / SPENDING).glob("[0-9]*.json"))
    for path in sorted(paths, key=lambda path: path.name):
        if not but or path.name != but.name:
            is_alive = is_held(path.parent, path.stem)  # asked first, so that an ended process's last page is read
            try:
                pages.append((_Page.parse(read_versioned(path), str(path)), is_alive))
            except UsageError as error:  # only a limit depends on it
                if is_exact:
                    raise UsageError(f"{error}. Delete it, and its replies are counted in its place.") from None
                _warn_once(str(error))
    return pages


@cache
def _warn_once(problem: str) -> None:
    log.warning("Some of the cost is not counted: %s", problem)


def _cost(pages: Iterable[tuple[_Page, bool]]) -> Cost | None:
    tallies, unconfirmed = [], 0.0
    for page, is_alive in pages:
        tallies += page.tallies
        unconfirmed += page.unconfirmed + (0 if is_alive else page.held)
    prices = {(tally.role, tally.model): tally.price for tally in tallies if tally.price}
    if not prices and not any(tally.cost for tally in tallies):
        return None
    by_role = {"teacher": 0.0, "judge": 0.0}
    for tally in tallies:
        price = prices.get((tally.role, tally.model))
        by_role[tally.role] += tally.cost + (price.of(tally.unpriced) if price else 0)
    figures = {"total": sum(by_role.values()), **by_role, "unconfirmed": unconfirmed}
    return Cost(**{name: round(figure, 10) for name, figure in figures.items()})
