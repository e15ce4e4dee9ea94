"""On what terms a served judge is asked: with which key, at what price, and from whose purse."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from distill.core.errors import UsageError, log
from distill.core.money import Price
from distill.core.teacher_settings import TeacherConfig
from distill.store.spending import Purse
from distill.teacher.api import JUDGE_KEY, SHARED_KEY, VLLM, api_at_host, api_at_path
from distill.teacher.interface import Access


@dataclass(frozen=True)
class Terms:
    purse: Purse | None = None
    price: Price | None = None
    """The judge's own, as the user gives it."""
    teachers_price: Price | None = None
    """As the user gives it in the same command."""
    teacher: TeacherConfig | None = None
    teachers_urls: Sequence[str] = ()
    rpm: float | None = None
    paces: dict[str, Any] = field(default_factory=dict)

    def key(self, urls: Sequence[str]) -> str:
        """The variable that holds the judge's key. The teacher's goes to no other party."""
        ours, theirs = ({urlsplit(url)[:2] for url in each} for each in (urls, self.teachers_urls))
        are_own = (self.teacher and self.teacher.served_by) in (None, VLLM) and not any(
            api_at_host(url) or api_at_path(url).is_hosted or api_at_path(f"{url}/v1").is_hosted
            for url in (*urls, *self.teachers_urls)
        )
        is_shared = not theirs or ours <= theirs or are_own
        return SHARED_KEY if is_shared and not os.environ.get(JUDGE_KEY) else JUDGE_KEY

    def access(self, urls: Sequence[str], judge: TeacherConfig, model: str) -> Access:
        if not self.purse:
            return Access(None, self.rpm, key=self.key(urls))
        is_the_teacher = self.teacher and judge.model == self.teacher.model and {*urls} <= {*self.teachers_urls}
        price = self.price or (self.teacher.price if self.teacher and is_the_teacher else None)
        price = price or self.purse.last_price("judge", model) or judge.price
        if not price and (price := self.teachers_price):
            log.info("The judge is counted at --price too. If it is free, give --judge-price 0,0.")
        if not price and self.purse.limit is not None and judge.served_by != VLLM:
            raise UsageError(
                f"--max-cost needs a price, and the list lacks the judge {judge.model}. Give --judge-price IN,OUT."
            )
        return Access(self.purse.account("judge", model, price), self.rpm, self.paces, self.key(urls))
