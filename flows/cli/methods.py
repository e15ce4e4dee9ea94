"""The commands of the two neighbouring methods, DALR and DASD. They need the extra `train`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from distill.core.errors import UsageError, file_errors
from distill.core.tables import formatted
from distill.encoders.loading import require_extra
from distill.methods.text import arms_table, models_table

from . import options as flag
from .terminal import print_json, stopping

dalr = typer.Typer(help="Train a sentence encoder on captioned images (DALR).", no_args_is_help=True)
dasd = typer.Typer(help="Let a frozen English model take another language (DASD).", no_args_is_help=True)

Out = Annotated[Path, Option(metavar="DIR", help="The same one again resumes.")]
Preset = Annotated[
    Literal["small", "paper"], Option(case_sensitive=False, help="Models and settings. small suits a CPU.")
]
Seeds = Annotated[str, Option(metavar="A,B", help="Each arm is trained once with each seed.")]
Captions = Annotated[str, Argument(help="Images and their captions.")]
Parallel = Annotated[str, Argument(help="qry in the new language and pos_text in English; or captions to translate.")]
Tests = Annotated[list[Path] | None, Option("--sts", metavar="FILE", help="Give Spearman on it. May be repeated.")]

_SOURCE: flag.SharedFlags = {
    "columns": (str, Option(metavar="FIELD=COLUMN,...", help="Your own column names.")),
    "images": (Path, Option(metavar="ROOT", help="What image paths are relative to.")),
    "subsets": (str, Option(metavar="A,B", help="By default the retrieval subsets, or else all.")),
    "split": (str, Option(metavar="NAME", help="A name, or all. By default train, and test to evaluate.")),
}
_SETTINGS: flag.SharedFlags = {
    "model": (str, Option(metavar="NAME", help="The model to start from.")),
    "steps": (int, Option(metavar="N", help="Updates to make.")),
    "batch_size": (int, Option(metavar="N")),
    "learning_rate": (float, Option(metavar="X")),
    "limit": (int, Option(metavar="N", help="Train on only N images, or N English texts.")),
    "held_out": (int, Option(metavar="N", help="Keep up to N of them for the evaluation.")),
}
_SHARED = _SOURCE | _SETTINGS | {"config": (Path, Option(metavar="FILE.toml", help="Settings to lay over the preset."))}
_SEED: flag.SharedFlags = {"seed": (int, Option(metavar="N", help="By default 0."))}
_DALR = _SHARED | {
    "text": (str, Option(metavar="SOURCE", help="Plain text: a .txt of lines, or a source. By default the captions.")),
    "text_column": (str, Option(metavar="NAME", help="The column of --text to read.")),
    "dev": (Path, Option(metavar="FILE", help="An STS file. Keep the weights that do best on it.")),
}
_DASD = _SHARED | {
    "start": (Path, Option("--from", metavar="DIR", help="Stage 2: go on from this model, with the source's images.")),
    "translate_to": (str, Option(metavar="LANGUAGE", help="Translate the source's captions, as in German.")),
    "translator": (str, Option(metavar="NAME", help="By default t5-small, or the model of --endpoint.")),
    "endpoint": (list[str], Option(metavar="URL", help="A vLLM server that translates. May be repeated.")),
}


@dalr.command("train")
@flag.with_flags(_DALR | _SEED)
def dalr_train(
    source: Captions, out: Out, preset: Preset = "small", sts: Tests = None, as_json: flag.AsJson = False, **flags: Any
) -> None:
    """Train, and compare the result with the untrained model on held-out captions."""
    with _method(flags) as start:
        _show(start.dalr_train(source, out, preset, sts or [], flags), as_json)


@dalr.command("evaluate")
@flag.with_flags(_SOURCE)
def dalr_evaluate(
    model: Annotated[str, Argument(help="Any model of sentence-transformers.")],
    source: Annotated[str | None, Argument(help="Images with several captions each.")] = None,
    sts: Tests = None,
    as_json: flag.AsJson = False,
    **flags: Any,
) -> None:
    """Print caption-to-caption Recall@1, and Spearman on STS files."""
    with _method(flags) as start:
        if not (source or sts):
            raise UsageError("Give a SOURCE of captions, --sts FILE, or both.")
        _show(start.dalr_evaluate(model, source, sts or [], flags), as_json)


@dalr.command("study")
@flag.with_flags(_DALR)
def dalr_study(
    source: Captions,
    out: Out,
    preset: Preset = "small",
    seeds: Seeds = "0,1,2",
    sts: Tests = None,
    format: flag.TableFormat = "text",
    as_json: flag.AsJson = False,
    **flags: Any,
) -> None:
    """Train DALR, four ablations and two baselines with each seed, and compare them."""
    with _method(flags) as start:
        flag.require_one_form(as_json, format)
        _show_study(
            start.dalr_study(source, out, preset, flag.whole_numbers("--seeds", seeds), sts or [], flags),
            as_json,
            format,
        )


@dasd.command("train")
@flag.with_flags(_DASD | _SEED)
def dasd_train(
    source: Parallel, out: Out, preset: Preset = "small", as_json: flag.AsJson = False, **flags: Any
) -> None:
    """Train, and compare the result with the frozen model on held-out pairs."""
    with _method(flags) as start:
        _show(start.dasd_train(source, out, preset, flags), as_json)


@dasd.command("evaluate")
@flag.with_flags(_SOURCE)
def dasd_evaluate(
    model: Annotated[Path, Argument(metavar="MODEL_DIR", help="What `distill dasd train` wrote.")],
    source: Annotated[str, Argument(help="qry in the new language, and pos_text in English.")],
    as_json: flag.AsJson = False,
    **flags: Any,
) -> None:
    """Print Recall@1, 5 and 10 to English and from it, and their mean."""
    with _method(flags) as start:
        _show(start.dasd_evaluate(model, source, flags), as_json)


@dasd.command("study")
@flag.with_flags(_DASD)
def dasd_study(
    source: Parallel,
    out: Out,
    preset: Preset = "small",
    seeds: Seeds = "0,1,2",
    format: flag.TableFormat = "text",
    as_json: flag.AsJson = False,
    **flags: Any,
) -> None:
    """Train DASD and two ablations with each seed, compare them, and probe its features."""
    with _method(flags) as start:
        flag.require_one_form(as_json, format)
        _show_study(start.dasd_study(source, out, preset, flag.whole_numbers("--seeds", seeds), flags), as_json, format)


@contextmanager
def _method(flags: dict[str, Any]) -> Iterator[Any]:
    with stopping(), file_errors():
        require_extra("This method", "accelerate", "sentence_transformers")
        from distill.methods import stage

        flags |= {"subsets": flag.names(flags["subsets"]), "columns": flag.columns_option(flags["columns"])}
        yield stage


def _show(models: Mapping[str, Mapping[str, Any]], as_json: bool) -> None:
    print_json(models) if as_json else print(formatted(models_table(models)))


def _show_study(study: Any, as_json: bool, format: str) -> None:
    from ..study import start_study

    if report := start_study(study):
        print_json(report) if as_json else print(formatted(arms_table(report), format))
