"""Calibration: placing a judge's threshold so that a support of 0.5 flags about 5% of true claims."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from distill.core.errors import UsageError
from distill.core.files import read_json
from distill.core.judge_settings import JudgeRecord, Scale
from distill.core.settings import FORMAT_VERSION, FrozenModel, require_known_version

BUNDLED = Path(__file__).parent / "embedded/calibration.json"
LEAST_OF_EACH = 20  # true claims, and false ones, of a kind of input

_FLAGGED = 0.05
_LEAST_FOR_A_SLOPE = 5  # false claims


class CalibrationFile(FrozenModel):
    format_version: int = FORMAT_VERSION
    judge: JudgeRecord


def read_calibration(path: Path) -> JudgeRecord:
    values = read_json(path)
    require_known_version(values.get("format_version", FORMAT_VERSION), path)
    return CalibrationFile.parse(values, f"{path} is not a file from `distill calibrate`").judge


def calibrated(judge: JudgeRecord, path: Path | None) -> JudgeRecord:
    """With the file's scales. For the other kinds of input, the default judge keeps those that it comes with."""
    bundled, given = read_calibration(BUNDLED), read_calibration(path) if path else judge
    if given.id != judge.id:
        raise UsageError(f"{path} calibrates another judge ({given.name}), or another version of it. Calibrate again.")
    scales = (bundled.scales if bundled.id == judge.id else {}) | given.scales
    return judge.model_copy(update={"scales": scales, "items": given.items})


def fit_scale(true: Sequence[float], false: Sequence[float]) -> Scale:
    """The threshold is a quantile of the true claims. The slope is that of a logistic regression."""
    threshold = float(np.quantile(true, _FLAGGED, method="lower")) - 1e-6  # so that ties with it are not flagged
    scores = np.array([*true, *false]) - threshold
    spread = float(scores.std()) or 1.0
    if len(false) < _LEAST_FOR_A_SLOPE:  # a strong teacher's sample may hold none
        return Scale(threshold=round(threshold, 7), slope=round(1 / spread, 7))
    features = np.stack([scores / spread, np.ones(len(scores))], axis=1)
    labels, weights = np.arange(len(scores)) < len(true), np.zeros(2)
    for _ in range(25):  # Newton's method. The penalty keeps the slope finite where the claims separate perfectly.
        chance = 1 / (1 + np.exp(-features @ weights))
        curvature = features.T * (chance * (1 - chance)) @ features + np.eye(2)
        weights -= np.linalg.solve(curvature, features.T @ (chance - labels) + weights)
    if not weights[0] > 0:
        raise UsageError(
            "The judge scores the false claims no lower than the true ones. Are the labels swapped? Or try another."
        )
    return Scale(threshold=round(threshold, 7), slope=round(float(weights[0]) / spread, 7))


def auc(true: Sequence[float], false: Sequence[float]) -> float:
    """The chance that a true claim outscores a false one. A tie counts half."""
    ordered = np.sort(false)
    beaten = np.searchsorted(ordered, true, "left") + np.searchsorted(ordered, true, "right")
    return float(beaten.mean() / 2 / len(false))
