"""The steps of the repair, called rungs. Rung 0 is the first try, and an input that fails the last rung is dropped."""

from typing import NamedTuple


class Rung(NamedTuple):
    repair_sampling: bool
    names_fault: bool
    constrained: bool
    """Under a grammar and a quarter of the thinking budget. Skipped where the server honours neither."""
    by_unit: bool
    """Ask one question for each unit. With `--ask units`, every rung does."""


LADDER = (
    Rung(repair_sampling=False, names_fault=False, constrained=False, by_unit=False),
    Rung(repair_sampling=True, names_fault=True, constrained=False, by_unit=False),
    Rung(repair_sampling=True, names_fault=True, constrained=True, by_unit=False),
    Rung(repair_sampling=True, names_fault=False, constrained=False, by_unit=True),
)

REVISION = Rung(repair_sampling=True, names_fault=True, constrained=False, by_unit=False)
"""How `run --verify` asks again for usable evidence that a judge doubts. Its rungs follow the ladder's."""

# These never quote the faulty reply: a teacher tends to repeat what it is shown.
FAULT_NOTES = {
    "malformed": "Your last answer was malformed. Keep to the required format, and add nothing.",
    "no_answer": "Your last reply had no answer. Think briefly, then answer.",
    "cut_off": "Your last answer was cut off. Be brief, and finish it.",
    "empty": "Your last answer was empty. State what the input does give.",
    "refusal": "Your last answer was a refusal. The input is complete as it stands: work from it.",
    "echo": "Your last answer was an echo of the instructions. Write about the input itself.",
    "leaked_thinking": "Your last answer held leaked thinking. Give the result alone.",
    "repetition": "Your last answer fell into repetition. Say each thing once.",
    "decay": "Your last answer fell apart into single characters. Write whole words.",
    "lost_spaces": "Your last answer had no spaces between its words. Write plain sentences.",
    "too_long": "Your last answer was too long. Keep it short.",
    "language": "Your last answer was in the wrong language. Use that of these instructions.",
    "reserved_token": "Your last answer held a reserved token. Use plain words.",
}
