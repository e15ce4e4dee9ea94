"""The public functions: the pipeline's, with their results as plain dicts."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec

from distill import pipeline
from distill.core.settings import FrozenModel

Arguments = ParamSpec("Arguments")


def _with_dict(function: Callable[Arguments, FrozenModel]) -> Callable[Arguments, dict[str, Any]]:
    return wraps(function)(lambda *arguments, **named: function(*arguments, **named).as_dict())


def _with_dicts(function: Callable[Arguments, Sequence[FrozenModel]]) -> Callable[Arguments, list[dict[str, Any]]]:
    return wraps(function)(lambda *arguments, **named: [each.as_dict() for each in function(*arguments, **named)])


run = _with_dict(pipeline.run)
build = _with_dict(pipeline.build)
status = _with_dict(pipeline.status)
verify = _with_dict(pipeline.verify)
calibrate = _with_dict(pipeline.calibrate)
validate = _with_dict(pipeline.validate)
compare = _with_dict(pipeline.compare)
import_records = _with_dict(pipeline.import_records)
draw_sample = _with_dict(pipeline.draw_sample)
label = _with_dicts(pipeline.label)
