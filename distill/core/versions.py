"""The versions of this package and of its libraries, for the record."""

from importlib.metadata import version

PACKAGE = "evialign-distill"
NOT_RECORDED = "not recorded"


def installed(*libraries: str) -> dict[str, str]:
    return {name: version(name) for name in (PACKAGE, *libraries)}
