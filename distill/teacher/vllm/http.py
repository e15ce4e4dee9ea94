"""HTTP to one server, with its faults sorted by kind."""

import re
import time
from collections.abc import Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import orjson

from distill.core.errors import OutOfMoney, TeacherError
from distill.teacher.api import SHARED_KEY, VLLM, api_at_host, api_at_path, api_key, api_named, key_names

MAX_BODY_BYTES = 4 << 20  # a million tokens
_BUSY = {408, 429, 503, 504, *range(520, 530)}  # the last are those of gateways such as Cloudflare
_VERSION = re.compile(r"/v\d+[a-z\d]*(?:/|$)")


class ServerFault(Exception):
    """A call that gave no reply."""

    status: int | None = None

    @property
    def is_free(self) -> bool:
        """No server charges for an error. After a time-out or a broken body, it may have done the work."""
        return isinstance(self, Unreachable | RateLimited) or self.status not in (None, 200, 408, 504, 524)


class Transient(ServerFault):
    """May pass: a reset socket, a time-out, a 5xx, a body that is not a reply."""


class Unreachable(Transient):
    """The request never arrived."""


class Throttled(ServerFault):
    """A full queue, or a gateway that would not wait. This is never the request's own fault."""

    def __init__(self, message: str, retry_after_s: float) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class RateLimited(Throttled):
    """The server is well, and wants fewer requests."""


class Rejected(ServerFault):
    """The server read the request and will not serve it."""


class Filtered(Rejected):
    """The provider's content filter has stopped the input or its reply."""


class NotFound(TeacherError):
    """The server itself says that it has no such model or path."""


class Http:
    def __init__(
        self, url: str, most_body_bytes: int = MAX_BODY_BYTES, api: str | None = None, key: str = SHARED_KEY
    ) -> None:
        self.url, self._most_body_bytes = url, most_body_bytes
        self.likely_api_paths = ("", "/v1") if _VERSION.search(urlsplit(url).path) else ("/v1", "")
        """Where the API may be under `url`, the likelier first. Zhipu's, for one, is at `/api/paas/v4` itself."""
        self.api_path: str | None = None
        """Where it has been found."""
        self.is_api_certain = bool(certain := api_named(api) if api else api_at_host(url))
        self.api = certain or api_at_path(url + self.likely_api_paths[0])
        self.headers: Mapping[str, str] = {}
        """Of the latest answer from the API."""
        self._key, self._key_names = api_key(url, key), key_names(url, key)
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

    def found_vllm(self) -> None:
        """A path that looks like a hosted API's may be chance."""
        if not self.is_api_certain:
            self.api = api_named(VLLM)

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
        status, self.headers = response.status, response.headers
        try:
            value = _joined(data) if response.content_type == "text/event-stream" else orjson.loads(data)
        except (ValueError, LookupError, TypeError, AttributeError):
            value = None
        if status == 200 and isinstance(value, dict):
            return value
        # A proxy with nothing behind it also says 404, but not in JSON.
        if status == 404 and value is not None:
            raise NotFound(f"{self.url}{path} does not know the model or the path ({self._said(status, value)}).")
        fault = self.fault(status, data.decode(errors="replace") if value is None else value)
        if isinstance(fault, ServerFault):
            fault.status = status
        raise fault

    def fault(self, status: int, body: object) -> ServerFault | TeacherError:
        """What an error means. One that stands in a 200 has the status that it names itself."""
        error, message = _error_in(body), self._said(status, body)
        if status == 200 and isinstance(code := error.get("code"), int) and 400 <= code < 600:
            status = code
        wait_s = _retry_after(self.headers, error)
        marks = [f"{status} with Retry-After" if "Retry-After" in self.headers else str(status), *_marks(error)]
        if self.api.name != VLLM and len(said := str(error.get("message"))) < 400:  # a longer one may quote the input
            marks.append(said)
        meaning = self.api.meaning(marks)
        if meaning == "no_money":
            return OutOfMoney(
                f"The account at {self.url} has no money or quota left ({message}). No pair was dropped for this. "
                "Once it has, run the same command again."
            )
        if meaning == "filtered":
            return Filtered(message)
        if meaning == "wait" or status == 429:
            return RateLimited(message, wait_s)
        if status in (401, 403):
            return TeacherError(f"{self.url} refuses the API key ({message}). Set {' or '.join(self._key_names)}.")
        if status in _BUSY:
            return Throttled(message, wait_s)
        if status in (400, 413, 415, 422):
            return Rejected(message)
        return Transient(f"the body is not JSON ({message})" if status == 200 and not error else message)

    def _said(self, status: int, body: object) -> str:
        error = _error_in(body)
        text = str(error.get("message") or error or body)
        beside = [str(found) for name in ("code", "param") if (found := error.get(name)) not in (None, "", status)]
        return f"HTTP {status}: " + self._shown("".join(f"{each}: " for each in beside if each not in text) + text)

    def _shown(self, text: str) -> str:
        """One short line that can be stored and logged. Servers echo keys and whole images in their errors."""
        return " ".join((text.replace(self._key, "***") if len(self._key) > 3 else text)[:300].split())


def _error_in(body: object) -> dict[str, Any]:
    body = body[0] if isinstance(body, list) and body else body  # Gemini's is an array
    error = body.get("error", body) if isinstance(body, dict) else {}
    return error if isinstance(error, dict) else {"message": error}


def _marks(error: Mapping[str, Any]) -> Iterator[str]:
    """Whatever a provider tells its errors apart by."""
    yield from (str(error[name]) for name in ("code", "type", "status") if error.get(name))
    if isinstance(metadata := error.get("metadata"), dict):
        yield from (f"metadata.{name}" for name in metadata)
        yield str(metadata.get("error_type"))
    yield from re.findall(r"'quotaId': '([^']+)'", str(error.get("details")))


def _joined(events: bytes) -> dict[str, Any]:
    """A streamed completion as a whole one."""
    whole: dict[str, Any] = {}
    choice: dict[str, Any] = {}
    pieces: dict[str, list[str]] = {}
    for line in re.findall(rb"(?m)^data: *(\{.*)", events):
        chunk = orjson.loads(line)
        whole |= {name: value for name, value in chunk.items() if value}
        for part in chunk.get("choices") or ():
            choice |= {name: value for name, value in part.items() if value}
            for name, piece in (part.get("delta") or {}).items():
                pieces.setdefault(name, []).append(piece if isinstance(piece, str) else "")
    return whole | {"choices": [choice | {"message": {name: "".join(texts) for name, texts in pieces.items()}}]}


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorError) and isinstance(error.os_error, ConnectionRefusedError):
        return "connection refused"
    return str(error) or type(error).__name__


def _retry_after(headers: Mapping[str, str], error: Mapping[str, Any]) -> float:
    in_the_body = re.search(r"'retryDelay': '([\d.]+)s'", str(error.get("details")))
    text = headers.get("Retry-After") or (in_the_body[1] if in_the_body else "")
    try:
        if (milliseconds := headers.get("retry-after-ms", "")).replace(".", "", 1).isdigit():
            return float(milliseconds) / 1000
        is_seconds = text.replace(".", "", 1).isdigit()
        return float(text) if is_seconds else max(0, parsedate_to_datetime(text).timestamp() - time.time())
    except ValueError:
        return 0
