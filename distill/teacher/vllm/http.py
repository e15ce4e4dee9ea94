"""HTTP to one server, with its faults sorted by kind."""

import os
import re
import time
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import orjson

from distill.core.errors import TeacherError, UsageError

MAX_BODY_BYTES = 4 << 20  # a million tokens
_BUSY = {408, 429, 503, 504, *range(520, 530)}  # the last are those of gateways such as Cloudflare
_OPENAI = re.compile(r"(?:[a-z]+\.)?api\.openai\.com")  # with or without a region
_VERSION = re.compile(r"/v\d+[a-z\d]*(?:/|$)")


class ServerFault(Exception):
    """A call that gave no reply."""


class Transient(ServerFault):
    """May pass: a reset socket, a time-out, a 5xx, a body that is not a reply."""


class Unreachable(Transient):
    """The request never arrived."""


class Throttled(ServerFault):
    """A full queue, a rate limit, or a gateway that would not wait. This is never the request's own fault."""

    def __init__(self, message: str, retry_after_s: float, may_be_down: bool) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s
        self.may_be_down = may_be_down


class Rejected(ServerFault):
    """The server read the request and will not serve it."""


class NotFound(TeacherError):
    """The server itself says that it has no such model or path."""


def api_key(url: str = "") -> str:
    """`OPENAI_API_KEY` is often set for other programs, so it goes to OpenAI alone."""
    is_openai = urlsplit(url).scheme == "https" and _OPENAI.fullmatch(urlsplit(url).hostname or "")
    key = (os.environ.get("DISTILL_API_KEY") or (is_openai and os.environ.get("OPENAI_API_KEY")) or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError("The API key holds characters that cannot be sent in a header.")
    return key


class Http:
    def __init__(self, url: str, most_body_bytes: int = MAX_BODY_BYTES) -> None:
        self.url, self._most_body_bytes = url, most_body_bytes
        self.likely_api_paths = ("", "/v1") if _VERSION.search(urlsplit(url).path) else ("/v1", "")
        """Where the API may be under `url`, the likelier first. Zhipu's, for one, is at `/api/paas/v4` itself."""
        self.api_path: str | None = None
        """Where it has been found."""
        self._key = api_key(url)
        self._session = aiohttp.ClientSession(
            # No cap on connections, and none kept past the five seconds after which vLLM closes them.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=15),
            headers={"Content-Type": "application/json"}
            | ({"Authorization": f"Bearer {self._key}"} if self._key else {}),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def fetch(self, path: str, body: bytes | None = None) -> tuple[aiohttp.ClientResponse, bytes]:
        if self._session.closed:  # the run is ending, and this must not hide why
            raise Transient("the connection is closed")
        try:
            async with self._session.request("POST" if body else "GET", self.url + path, data=body) as response:
                data = bytearray()
                while not response.content.at_eof():
                    data += await response.content.readany()
                    if len(data) > self._most_body_bytes:
                        raise Transient(f"the body is longer than the limit of {self._most_body_bytes >> 20} MiB")
                return response, bytes(data)
        except (aiohttp.ClientError, OSError) as error:
            kind = Unreachable if isinstance(error, aiohttp.ClientConnectorError) else Transient
            raise kind(self._shown(_cause(error))) from None

    async def json(self, path: str, body: bytes | None = None, api_path: str | None = None) -> dict[str, Any]:
        """A call to the API."""
        path = next(known for known in (api_path, self.api_path, *self.likely_api_paths) if known is not None) + path
        response, data = await self.fetch(path, body)
        try:
            value = orjson.loads(data)
        except orjson.JSONDecodeError:
            value = None
        status = response.status
        if status == 200 and isinstance(value, dict):
            return value
        message = f"HTTP {status}: {self._shown(_message(value) or data.decode(errors='replace'))}"
        if status in (401, 403):
            raise TeacherError(f"{self.url} refuses the API key ({message}). Set DISTILL_API_KEY.")
        # A proxy with nothing behind it also says 404, but not in JSON.
        if status == 404 and value is not None:
            raise NotFound(f"{self.url}{path} does not know the model or the path ({message}).")
        if status in _BUSY:
            raise Throttled(message, _retry_after(response.headers.get("Retry-After", "")), may_be_down=status != 429)
        if status in (400, 413, 415, 422):
            raise Rejected(message)
        raise Transient(f"the body is not JSON ({message})" if status == 200 else message)

    def _shown(self, text: str) -> str:
        """One short line that can be stored and logged. Servers echo keys and whole images in their errors."""
        return " ".join((text.replace(self._key, "***") if len(self._key) > 3 else text)[:300].split())


def _message(value: object) -> str:
    error = value.get("error", value) if isinstance(value, dict) else ""
    return str(error.get("message", error) if isinstance(error, dict) else error)


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorError) and isinstance(error.os_error, ConnectionRefusedError):
        return "connection refused"
    return str(error) or type(error).__name__


def _retry_after(header: str) -> float:
    try:
        is_seconds = header.replace(".", "", 1).isdigit()
        return float(header) if is_seconds else max(0, parsedate_to_datetime(header).timestamp() - time.time())
    except ValueError:
        return 0
