"""Where a teacher's thinking ends and its answer begins."""

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"


def split_thinking(content: str) -> tuple[str, str]:
    """Split text that no reasoning parser has split into (thinking, answer). Joined, the two are the text again."""
    thinking, close, answer = content.rpartition(THINK_CLOSE)
    if answer.lstrip().startswith(THINK_OPEN):
        return content, ""
    return thinking + close, answer


def without_thinking(content: str) -> str:
    """The answer alone, also where the teacher began to think again after it."""
    if "think>" not in content:
        return content
    return split_thinking(content)[1].partition(THINK_OPEN)[0]
