"""The flags that several commands share. A flag that is left out is None, and so overrides nothing."""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from distill.core.errors import UsageError

SharedFlags = dict[str, tuple[Any, Any]]  # by name: the type, and the typer option

_BUILD = "Build options (left out, they keep their last values)"


def _build(*names: str, help: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel=_BUILD, show_default=False)


CHECK_FLAGS: SharedFlags = {
    "skip_checks": (str, Option(metavar="A,B", help="Content checks to turn off, from now on; '' for none.")),
    "language": (str, Option(metavar="CODE", help="The language of the evidence. By default en.")),
}
JUDGE_FLAGS: SharedFlags = {
    "judge": (str, Option(metavar="NAME", help="Named as a teacher is. By default the server's, or the embedded one.")),
    "judge_endpoint": (list[str], Option(metavar="URL", help="A vLLM server of the judge. May be repeated.")),
    "calibration": (Path, Option(metavar="FILE.json", help="The judge's, from `distill calibrate`.")),
    "revise_under": (float, Option(metavar="X", help="With --verify: ask again under this support. By default 0.5.")),
}
VARIANT_FLAGS: SharedFlags = {
    "variants": (
        str,
        _build(
            metavar="A,B",
            help="By default the six of {semantic,mixed}-{trailing,distributed,boundary}, or four without a tokenizer. "
            "Also cot-trailing, cot-semantic-boundary, semantic-trailing5, none-trailing5 and none-trailing.",
        ),
    ),
    "tokenizer": (str, _build(metavar="NAME_OR_DIR", help="The student's tokenizer, or `none`.")),
    "seed": (int, _build(help="Seeds the Mixed permutations. At first 0.")),
}
IMPORT_FLAGS: SharedFlags = {
    "keep_brackets": (bool, _build("--keep-brackets/--no-keep-brackets", help="Imported units stay as in their file.")),
}
BUILD_FLAGS: SharedFlags = {
    **VARIANT_FLAGS,
    "embed_images": (bool, _build("--embed-images/--no-embed-images", help="Put images into the shards.")),
    "max_rung": (int, _build(help="Use no later step of the repair. 0 keeps first tries only; 5 all.")),
    "min_support": (float, _build(metavar="X", help="Drop pairs with a unit that a judge scores lower. At first 0.")),
    "share_order": (bool, _build("--share-order/--no-share-order", help="One permutation for both sides.")),
    "allow_identity": (bool, _build("--identity/--no-identity", help="Mixed may draw the schema's order.")),
    "trailing_keeps_tokens": (
        bool,
        _build("--trailing-tokens/--no-trailing-tokens", help="Trailing keeps the tokens that it does not read."),
    ),
    "max_shard_mb": (float, _build(help="The most that one Arrow file holds. At first 500.")),
}
CORPUS_FLAGS: SharedFlags = {
    "corpus": (Path, Option(metavar="FILE", help="The candidates, if the source names them by id.")),
    "qrels": (Path, Option(metavar="FILE", help="With --corpus: the ids and scores of each query's candidates.")),
}
SOURCE_HELP = "An MMEB folder, a table of pairs, a saved data set, or a hub name such as TIGER-Lab/MMEB-train."

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
TableFormat = Annotated[
    Literal["text", "markdown", "latex", "csv"], Option("--format", case_sensitive=False, help="Of the table.")
]
Images = Annotated[Path | None, Option(metavar="ROOT", help="What image paths are relative to.")]
Subsets = Annotated[
    str | None, Option(metavar="A,B", help="Names, or all. By default those of retrieval, if there are any.")
]
Split = Annotated[
    str | None,
    Option(metavar="NAME", help="Picks files by name and rows by a column: by default the training ones, or all."),
]
Columns = Annotated[
    str | None,
    Option(metavar="FIELD=COLUMN,...", help="Your own column names, as in qry=caption,pos_image_path=photo."),
]
QryKind = Annotated[
    str | None,
    Option(metavar="KIND", help="What the queries are, such as change, question, classify or locate."),
]
PosKind = Annotated[str | None, Option(metavar="KIND", help="What the candidates are, such as page or label.")]
Price = Annotated[str | None, Option(metavar="IN,OUT", help="For a million tokens. By default from a price list.")]
MaxCost = Annotated[float | None, Option(metavar="X", help="The most that the folder may cost in all. Then exit 3.")]
Rpm = Annotated[float | None, Option(metavar="N", help="The most requests a minute.")]
SampleSeed = Annotated[int | None, Option(metavar="N", help="Seeds the sample. By default 0.")]
SchemaName = Annotated[str | None, Option("--schema", metavar="NAME", help="k1, k3, k5 (default), k7 or a TOML file.")]


def with_flags(flags: SharedFlags) -> Callable[[Any], Any]:
    """Add these flags to a command, which gets them in its `**shared`."""

    def add(command: Any) -> Any:
        command.__annotations__ |= {name: Annotated[kind | None, option] for name, (kind, option) in flags.items()}
        *named, _ = signature(command).parameters.values()
        added = (
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=command.__annotations__[name])
            for name in flags
        )
        command.__signature__ = Signature([*named, *added])
        return command

    return add


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def names(text: str | None) -> list[str] | None:
    return None if text is None else [name for part in text.split(",") if (name := part.strip())]


def require_one_form(as_json: bool, format: str) -> None:
    if as_json and format != "text":
        raise UsageError("Give --json or --format, not both.")


def whole_numbers(flag: str, text: str) -> list[int]:
    """Each once, in the order given."""
    if not (parts := names(text)) or not all(part.isdecimal() and len(part) < 19 for part in parts):
        raise UsageError(f"{flag} takes whole numbers with commas between them, and not {text!r}.")
    return list(dict.fromkeys(map(int, parts)))


def build_options(flags: dict[str, Any]) -> dict[str, Any]:
    return given(
        **{name: flags.get(name) for name in BUILD_FLAGS | IMPORT_FLAGS} | {"variants": names(flags["variants"])}
    )


def check_options(flags: dict[str, Any]) -> dict[str, Any]:
    return given(skip=names(flags["skip_checks"]), language=flags["language"])


def columns_option(text: str | None) -> dict[str, str] | None:
    parts = [part.partition("=") for part in names(text) or ()]
    if not all(field and equals for field, equals, _ in parts):
        raise UsageError(f"--columns takes FIELD=COLUMN, as in qry=caption,pos_image_path=photo, and not {text!r}.")
    return {field.strip(): name.strip() for field, _, name in parts} or None
