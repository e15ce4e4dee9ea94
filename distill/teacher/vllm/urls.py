"""A server's address, as the user may type it."""

from urllib.parse import urlsplit


def base_urls(urls: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_base_url, urls)))


def _base_url(url: str) -> str:
    """No message repeats the URL, since a mistyped one may hold a password anywhere."""
    url = url.strip()
    if set(url) & set("@?#"):
        raise ValueError("a URL is stored, so it may hold no secret or query; set DISTILL_API_KEY")
    try:
        parts = urlsplit(url)
        is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_url = False
    if not is_url:
        raise ValueError("one is not a URL such as http://127.0.0.1:8000, with its http:// or https://")
    return url.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
