"""What differs between the APIs that a teacher may be behind. Each is a file in `apis/`."""

import os
import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from typing import Any, Literal
from urllib.parse import urlsplit

from distill.core.errors import UsageError
from distill.core.settings import FrozenModel, read_toml

VLLM, OTHER = "vllm", "other"
SHARED_KEY, JUDGE_KEY = "DISTILL_API_KEY", "DISTILL_JUDGE_API_KEY"
Meaning = Literal["wait", "no_money", "filtered"]


class Thinking(FrozenModel):
    on: dict[str, Any] = {}
    off: dict[str, Any] = {}
    """The fields of the switch."""
    budget: str | None = None
    """The field, with dots for one inside others."""
    efforts: dict[str, int] = {}
    """If that field takes a word: the largest budget that each stands for."""
    returned: Literal["whole", "summary", "none"] = "whole"
    beside_max_tokens: bool = False
    """The thinking does not count towards `max_tokens`."""


class Api(FrozenModel):
    name: str
    title: str
    host: str | None = None
    """A regular expression. Only a hosted API has one."""
    path: str | None = None
    """The end of its base URL, which shows it behind a gateway too."""
    keys: tuple[str, ...] = ()
    """The environment variables that may hold its key."""
    prices: str | None = None
    """Its name in genai-prices."""
    takes: tuple[str, ...]
    """The optional fields that are worth trying. The probe finds out which of them one model refuses."""
    length: str = "max_tokens"
    all_tokens: int = -1
    """The `top_k` that leaves every token a candidate."""
    thinking: Thinking = Thinking()
    errors: dict[Meaning, tuple[str, ...]] = {}
    """Patterns, with `*`, for an error's status, code, type or message, or for a finish reason. The first counts."""

    @property
    def is_hosted(self) -> bool:
        return self.host is not None

    def meaning(self, marks: Collection[str]) -> Meaning | None:
        """By its own table, and then by the others': a server that we do not know may be a gateway to any of them."""
        for api in (self, apis()["openai"], apis()["openrouter"], *apis().values()):  # most servers copy these two
            for meaning, patterns in api.errors.items():
                if any(fnmatchcase(mark.lower(), pattern.lower()) for mark in marks for pattern in patterns):
                    return meaning
        return None


@cache
def apis() -> dict[str, Api]:
    found = {file.name.removesuffix(".toml"): file for file in (files("distill.teacher") / "apis").iterdir()}
    return {name: Api.parse({"name": name, **read_toml(file)}, name) for name, file in sorted(found.items())}


def api_named(name: str) -> Api:
    if name not in apis():
        raise UsageError(f"No API {name!r}. The APIs are {', '.join(apis())}.")
    return apis()[name]


def api_at_host(url: str) -> Api | None:
    host = urlsplit(url).hostname or ""
    return next((api for api in apis().values() if api.host and re.fullmatch(api.host, host)), None)


def api_at_path(url: str) -> Api:
    return next((api for api in apis().values() if api.path and url.endswith(api.path)), apis()[OTHER])


def key_names(url: str, general: str = SHARED_KEY) -> tuple[str, ...]:
    """A provider's variable is often set for other programs, so it goes to that provider's host alone."""
    api = api_at_host(url) if urlsplit(url).scheme == "https" else None
    return (*api.keys, general) if api else (general,)


def api_key(url: str = "", general: str = SHARED_KEY) -> str:
    key = next(filter(None, (os.environ.get(name, "").strip() for name in key_names(url, general))), "")
    if not (key.isascii() and key.isprintable()):
        raise UsageError("The API key holds characters that cannot be sent in a header.")
    return key
