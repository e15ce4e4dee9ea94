"""The flags that several commands share. A flag that is left out is None, and so overrides nothing."""

from typing import Annotated, Any

from typer import Option

_BUILD = "Build options (left out, they keep their last values)"


def _build(*names: str, help: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel=_BUILD, show_default=False)


Variants = Annotated[
    str | None,
    _build(
        metavar="A,B",
        help="By default the six of {semantic,mixed}-{trailing,distributed,boundary}, or four without a tokenizer. "
        "Also cot-trailing, cot-semantic-boundary, semantic-trailing5, none-trailing5 and none-trailing.",
    ),
]
Tokenizer = Annotated[str | None, _build(metavar="NAME_OR_DIR", help="The student's tokenizer, or `none`.")]
Seed = Annotated[int | None, _build(help="Seeds the Mixed permutations. At first 0.")]
EmbedImages = Annotated[bool | None, _build("--embed-images/--no-embed-images", help="Put images into the shards.")]
MaxRung = Annotated[int | None, _build(help="Use no later step of the repair. 0 keeps first tries only; 3 all.")]
ShareOrder = Annotated[bool | None, _build("--share-order/--no-share-order", help="One permutation for both sides.")]
AllowIdentity = Annotated[bool | None, _build("--identity/--no-identity", help="Mixed may draw the schema's order.")]
TrailingTokens = Annotated[
    bool | None,
    _build("--trailing-tokens/--no-trailing-tokens", help="Trailing keeps the tokens that it does not read."),
]
MaxShardMb = Annotated[float | None, _build(help="The most that one Arrow file holds. At first 500.")]

SkipChecks = Annotated[str | None, Option(metavar="A,B", help="Content checks to turn off; '' for none.")]
Language = Annotated[str | None, Option(metavar="CODE", help="The language of the evidence. By default en.")]
SchemaName = Annotated[str | None, Option("--schema", metavar="NAME", help="k1, k3, k5 (default), k7 or a TOML file.")]

_BUILD_OPTIONS = "tokenizer seed embed_images max_rung share_order allow_identity trailing_keeps_tokens max_shard_mb"


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def names(text: str | None) -> list[str] | None:
    return None if text is None else [name for part in text.split(",") if (name := part.strip())]


def build_options(flags: dict[str, Any]) -> dict[str, Any]:
    return given(variants=names(flags["variants"]), **{name: flags.get(name) for name in _BUILD_OPTIONS.split()})


def check_options(flags: dict[str, Any]) -> dict[str, Any]:
    return given(skip=names(flags["skip_checks"]), language=flags["language"])
