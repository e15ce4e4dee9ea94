"""The kinds of input. Each has a prompt of its own, in `prompts/KIND.j2`."""

from typing import Literal, NamedTuple


class Traits(NamedTuple):
    images: Literal["none", "one", "any"]
    text: Literal["needed", "optional", "hidden"]
    has_small_print: bool = False
    """Its image may have all the pixels of an input."""

    def fits(self, has_text: bool, images: int) -> bool:
        has_images = {"none": not images, "one": images == 1, "any": images > 0}[self.images]
        return has_images and (has_text or self.text != "needed")


KINDS = {
    "image": Traits("one", "hidden"),
    "text": Traits("none", "needed"),
    "change": Traits("one", "needed"),
    "image_text": Traits("one", "needed"),
    "question": Traits("any", "needed", has_small_print=True),
    "classify": Traits("any", "optional"),
    "locate": Traits("any", "needed"),
    "page": Traits("any", "optional", has_small_print=True),
    "images": Traits("any", "optional"),
    "clip": Traits("any", "optional"),
    "label": Traits("none", "needed"),
}
RETRIEVAL_KINDS = ("image", "text", "change", "image_text")
"""Those of the paper's subsets. Runs of formats 1 and 2 have no others."""


def with_text(wording: str, marker: str, text: str) -> str:
    """With `text` in the place of `marker`. Without a text, the lines that would show it are left out."""
    if text or marker not in wording:
        return wording.replace(marker, text)
    return "\n".join(line for line in wording.split("\n") if marker not in line).strip()
