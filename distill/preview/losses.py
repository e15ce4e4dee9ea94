"""What a teacher does not get to see: pixels that are scaled away, and frames that are not read."""

from collections import Counter
from collections.abc import Mapping
from statistics import median_low
from typing import Any

from distill.core.ids import digest
from distill.core.records import each_image
from distill.images.fitter import Fitting
from distill.runtime.scratch import IdCounter
from distill.sources.clips import FRAMES


class Losses:
    """An image counts once for each size that it is shown in."""

    def __init__(self) -> None:
        self._seen, self._scales, self._counts = IdCounter(), Counter[float](), Counter[str]()

    def add(self, images: Fitting, skips_frames: bool) -> None:
        self._counts["videos"] += skips_frames and not self._seen.add(digest("video", images.digest))
        for name, loss in zip(each_image(images.digest), images.losses, strict=True):
            if not self._seen.add(digest("image", name, loss.scale)):
                self._counts.update(total=1, with_further_frames=loss.has_further_frames)
                self._scales.update([round(loss.scale, 3)] if loss.scale < 1 else [])

    def as_json(self) -> dict[str, Any]:
        return {
            "total": self._counts["total"],
            "scaled_down": self._scales.total(),
            "median_scale": median_low(self._scales.elements()) if self._scales else None,
            "least_scale": min(self._scales, default=None),
            "with_further_frames": self._counts["with_further_frames"],
            "videos_with_further_frames": self._counts["videos"],
        }


def losses_text(found: Mapping[str, Any]) -> list[str]:
    lines = [f"{found['scaled_down']:,} of {found['total']:,} images are scaled down"] if found["total"] else []
    if found["scaled_down"]:
        lines[0] += (
            f", to {found['median_scale']:.0%} of their width in the median and {found['least_scale']:.0%} at least"
        )
    if count := found["with_further_frames"]:
        lines.append(f"{count:,} images have further frames or pages, which are not read")
    if count := found["videos_with_further_frames"]:
        lines.append(f"{count:,} videos have further frames beside the {FRAMES} that are read")
    return lines
