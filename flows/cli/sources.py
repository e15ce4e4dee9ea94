"""The command that looks at a source."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

import typer
from typer import Argument, Option

import distill

from . import options as flag
from .options import names
from .terminal import require_share, stopping

app = typer.Typer()


@app.command()
def check(
    source: Annotated[str, Argument(help=flag.SOURCE_HELP)],
    images: flag.Images = None,
    subsets: flag.Subsets = None,
    split: flag.Split = None,
    columns: flag.Columns = None,
    qry_kind: flag.QryKind = None,
    limit: Annotated[int | None, Option(metavar="N", min=1, help="Only the sample that a run would take.")] = None,
    sample_seed: flag.SampleSeed = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    min_usable: Annotated[float, Option(metavar="X", min=0, max=1, help="Exit 1 under this share of pairs.")] = 0.9,
) -> None:
    """Count a source's pairs and inputs, and name every bad row and image. Needs no teacher."""
    with stopping():
        found = distill.check(
            source,
            images=images,
            subsets=names(subsets),
            split=split,
            columns=flag.columns_option(columns),
            qry_kind=qry_kind,
            limit=limit,
            sample_seed=sample_seed or 0,
        )
        print(json.dumps(found, indent=2) if as_json else _text(found))
        if lacking := found["lacking_images"]:
            others = f" So are those of {', '.join(list(lacking)[1:])}." if len(set(lacking.values())) > 1 else ""
            raise distill.UsageError(next(iter(lacking.values())) + others)
    require_share(found["pairs"]["usable"], found["pairs"]["read"], min_usable, "pairs")


def _text(found: Mapping[str, Any]) -> str:
    lines = ["{dataset_name}, row {row}, {side}: {reason}: {detail}".format_map(item) for item in found["problems"]]
    table = [("subset", "pairs", "usable", "inputs", "kinds of input; dropped pairs")]
    for name, counts in [*found["subsets"].items(), ("all", found)]:
        figures = counts["pairs"]["read"], counts["pairs"]["usable"], counts["inputs"]["total"]
        parts = (
            ", ".join(f"{n} {c:,}" for n, c in item.items()) for item in (counts["inputs"]["kinds"], counts["reasons"])
        )
        table.append((name, *(f"{figure:,}" for figure in figures), "; ".join(filter(None, parts))))  # type: ignore[arg-type]
    width = max(len(row[0]) for row in table)
    lines += [""] * bool(lines) + [f"{a:{width}}{b:>11}{c:>11}{d:>11}  {rest}" for a, b, c, d, rest in table]
    first, *others = found["tables"]
    more = f" and {len(others)} more" if others else ""
    return "\n".join([*lines, "", f"Read {first}{more}. Image paths start from {found['image_root']}."])
