"""What the name of a split says, and which rows of a table with a column `split` a command reads."""

import re
from collections.abc import Collection, Iterable
from typing import Literal

from distill.core.errors import UsageError, log
from distill.sources.tables.findings import listed
from distill.sources.tables.values import plain_name

Purpose = Literal["training", "evaluation", "any"]
"""What a source is read for. Without `--split`, `any` takes the files for training, and every row of them."""

ALL = "all"
HELD_OUT = "(held out)"  # in the place of a name: the split that an evaluation prefers

_ROLES = {
    "test": "test(?:ing)?",
    "validation": "val(?:id(?:ation)?)?|dev|eval",
    "train": "train(?:ing|val)?|restval|original",
}
_PREFERRED = {"training": ("train",), "evaluation": ("test", "validation", "train")}


def role_of(name: str) -> str | None:
    """`test2016` and `test_b` are both `test`."""
    return next(
        (role for role, form in _ROLES.items() if re.fullmatch(rf"(?:{form})(?:[\d_].*)?", plain_name(name))), None
    )


def preferred(present: Iterable[str], purpose: str) -> list[str]:
    """The splits of the first role that this purpose prefers and that is there."""
    roles = {name: role_of(name) for name in present}
    by_role = ([name for name in roles if roles[name] == role] for role in _PREFERRED[purpose])
    return next(filter(None, by_role), [])


def choose_rows(present: Collection[str], split: str | None, purpose: Purpose, where: str) -> str | None:
    """What the column `split` must say, with commas between several. None for every row."""
    if split and not is_all(split, present):
        return split
    if split or len(set(map(plain_name, present))) < 2:
        return None
    if not any(map(role_of, present)):
        log.warning("Every row of %s is read. To choose among its splits, %s, use --split.", where, listed(present))
        return None
    if not (chosen := preferred(present, purpose)):
        raise UsageError(
            f"{where} has no training rows, and the splits {listed(present)}. Choose with --split, or give `all`."
        )
    log.info("Reading the split %s, of %s. Choose another with --split, or `all`.", listed(chosen), listed(present))
    return ",".join(chosen)


def is_all(split: str, present: Iterable[str]) -> bool:
    """A split that is itself named so is that split."""
    return plain_name(split) == ALL and ALL not in map(plain_name, present)
