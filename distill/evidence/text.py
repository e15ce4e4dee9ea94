"""One unit's text: its plain form, and the tokens that may not stand in it."""

from collections.abc import Sequence

import regex

# Tokens that chat templates and image processors act on, across the common model families.
CONTROL_TOKEN = regex.compile(
    r"<[|｜][^<>\s]{1,64}[|｜]>"
    r"|</?(?:image|img|video|audio|think|answer|s|pad|unk|mask|[be]os|[se]op|global-img)>"
    r"|</?[a-z]{1,24}(?:_[a-z0-9]{1,24}){1,6}>"
    r"|\[[gs]?MASK\]"
)

_NOTHING = regex.compile(r"[-.…–—_ ]*+|(?:n/a|none|null|nil|nothing|empty|not applicable)\.?", regex.IGNORECASE)
_BULLET = regex.compile(r"[-*•] ")
_WRAPPERS = {"[": "]", "(": ")", "{": "}", "【": "】", "“": "”", "‘": "’", "«": "»", "「": "」"} | {
    mark: mark for mark in "\"'`*"
}
_MARKS = {opener: regex.compile(f"[{regex.escape(opener + closer)}]") for opener, closer in _WRAPPERS.items()}
# Each layer costs a scan, so their number and the marks scanned are bounded to keep the parser linear.
_MAX_LAYERS = 8
_MAX_MARKS = 200


def plain(raw: str) -> str:
    """One line, single spaces, and nothing that wraps the whole. The ways of writing "nothing" give ""."""
    if "\n" in raw:
        raw = _join_lines(raw)
    text = " ".join(raw.split())
    for _ in range(_MAX_LAYERS):
        if text[:1] not in _WRAPPERS or not (width := wrapper_width(text)):
            break
        text = text[width:-width].strip()
    return "" if len(text) < 16 and _NOTHING.fullmatch(text) else text


def is_one_thought(raw: str) -> bool:
    """One line, or a list of bullets."""
    if "\n" not in raw.strip():
        return True
    lines = [stripped for line in raw.split("\n") if (stripped := line.strip())]
    return len(lines) <= 1 or all(map(_BULLET.match, lines))


def _join_lines(raw: str) -> str:
    lines = [stripped for line in raw.split("\n") if (stripped := line.strip())]
    if lines and all(_BULLET.match(line) for line in lines):
        return ", ".join(line[2:].rstrip(",;") for line in lines)
    return " ".join(lines)


def wrapper_width(text: str) -> int:
    """How many characters at each end wrap the whole text: 1 for `[a [b] c]`, 0 for `[a] and [b]`."""
    if len(text) < 2 or _WRAPPERS.get(text[0]) != text[-1]:
        return 0
    opener, closer = text[0], text[-1]
    if opener in "*`":
        width = 2 if len(text) > 3 and text[1] == text[-2] == opener else 1
        return 0 if opener in text[width:-width] else width
    depth = 1
    for count, mark in enumerate(_MARKS[opener].finditer(text, 1, len(text) - 1)):
        at = mark.start()
        before, after = text[at - 1], text[at + 1]
        if mark[0] in "'’" and before.isalnum() and after.isalnum():
            continue
        starts_a_word = (before in " :([" or at == 1) and after != " "
        opens = starts_a_word if opener == closer else mark[0] == opener
        depth += 1 if opens else -1
        if depth == 0 or count > _MAX_MARKS:
            return 0
    return int(depth == 1)


def escape_tokens(text: str, tokens: Sequence[str]) -> str:
    """Put control and boundary tokens into look-alike brackets, so that a model reads them as words."""
    if "<" not in text and "MASK]" not in text:
        return text
    for token in tokens:
        text = text.replace(token, f"‹{token[1:-1]}›")
    # Defusing an inner token can complete an outer one, as in `<|<image>|>`.
    found = 1
    while found:
        text, found = CONTROL_TOKEN.subn(lambda token: f"‹{token[0][1:-1]}›", text)
    return text
