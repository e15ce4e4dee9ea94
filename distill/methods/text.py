"""The tables of DALR's and DASD's evaluations and studies."""

import re
from collections.abc import Mapping
from typing import Any

from distill.core.tables import Table, estimated


def models_table(models: Mapping[str, Mapping[str, Any]]) -> Table:
    measures = dict.fromkeys(name for figures in models.values() for name in figures)
    titles = {name: re.sub(r"^(to|from)_", r"\1 them: ", name).replace("recall_at_", "Recall@") for name in measures}
    rows: Table = [[titles[name], *(estimated(each.get(name)) for each in models.values())] for name in measures]
    return [["", *models], *rows]


def arms_table(report: Mapping[str, Any]) -> Table:
    more = list(dict.fromkeys(name for arm in report["arms"].values() for name in arm["figures"]))
    rows: Table = [
        [name, *map(estimated, (arm["recall_at_1"], arm["less_full"], *map(arm["figures"].get, more)))]
        for name, arm in report["arms"].items()
    ]
    return [["Arm", "Recall@1", "Less the full method's", *more], *rows]
