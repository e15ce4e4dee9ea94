"""The commands that train a student on the shards, and measure it. They need the extra `train`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from distill.core.errors import UsageError, file_errors, log
from distill.student import require_student_extra
from distill.training import processes

from .options import (
    CORPUS_FLAGS,
    AsJson,
    PosKind,
    QryKind,
    SharedFlags,
    TableFormat,
    columns_option,
    given,
    names,
    require_one_form,
    whole_numbers,
    with_flags,
)
from .terminal import stopping

if TYPE_CHECKING:
    from distill.sources.source import Source
    from distill.sources.split_names import Purpose
    from distill.student.data.shards import Shards
    from distill.student.evaluation.evaluation_set import EvaluationSet
    from distill.student.settings import EncodeSettings, TrainSettings

app = typer.Typer()


def _training(*flags: str, help: str, metavar: str | None = None) -> Any:
    return Option(*flags, help=help, metavar=metavar, rich_help_panel="Training", show_default=False)


def _evaluation(*flags: str, help: str, metavar: str | None = None, least: int | None = None) -> Any:
    return Option(*flags, help=help, metavar=metavar, rich_help_panel="Evaluation", min=least)


Model = Annotated[str, Option(metavar="NAME", help="Qwen3-VL, Qwen2-VL or SmolVLM: a hub id or a folder.")]
_BF16 = Option("--bf16/--no-bf16", help="By default on a GPU that has it.", show_default=False)
_TRAINING_FLAGS: SharedFlags = {
    "images": (Path, _training(metavar="ROOT", help="The shards' images. By default the run's.")),
    "epochs": (int, _training(metavar="N", help="By default 1.")),
    "max_steps": (int, _training(metavar="N", help="Updates, in place of --epochs. 0 trains nothing.")),
    "batch_size": (int, _training(metavar="N", help="Pairs for each process. By default 4.")),
    "pool": (int, _training(metavar="N", help="Pairs that are each other's negatives, in the memory of one batch.")),
    "negatives": (int, _training(metavar="N", help="Add N of each query's mined negatives. By default none.")),
    "accumulation": (int, _training(metavar="N", help="Pools to an update. By default 2.")),
    "learning_rate": (float, _training(metavar="X", help="By default 5e-5.")),
    "warmup": (float, _training(metavar="X", help="A share of the steps. By default 0.03.")),
    "temperature": (float, _training(metavar="X", help="Of the contrastive loss. By default 0.02.")),
    "mask_equal": (bool, _training("--mask-equal", help="Equal candidates are not negatives.")),
    "lora_rank": (int, _training(metavar="N", help="Train LoRA adapters instead of all weights.")),
    "dora": (bool, _training("--dora", help="With --lora-rank: DoRA adapters, as the authors' are.")),
    "token_learning_rate": (float, _training(metavar="X", help="With --lora-rank: the boundary tokens' own rate.")),
    "instruction": (Path, _training(metavar="FILE.j2", help="The end of each prompt.")),
    "max_text_tokens": (int, _training(metavar="N", help="Cut an input's text here. By default 1024.")),
    "max_pixels": (
        int,
        _training(metavar="N", help="Scale larger images down. By default 1048576; more for pages."),
    ),
    "fsdp": (bool, _training("--fsdp", help="Shard the model over the processes of a launcher.")),
    "gradient_checkpointing": (
        bool,
        _training("--gradient-checkpointing/--no-gradient-checkpointing", help="By default for a batch that needs it."),
    ),
    "save_steps": (int, _training(metavar="N", help="Updates between checkpoints. By default 500.")),
}

SourceImages = Annotated[Path | None, _evaluation(metavar="ROOT", help="What the source's image paths start from.")]
EncodeBatch = Annotated[int | None, _evaluation(metavar="N", help="Inputs at a time: 16, or served 256.", least=1)]
_ENCODING_FLAGS: SharedFlags = {
    **CORPUS_FLAGS,
    "bf16": (bool, _BF16),
    "columns": (str, Option(metavar="FIELD=COLUMN,...", help="Your own column names.")),
    "subsets": (str, _evaluation(metavar="A,B", help="The tasks, or all. By default those of retrieval.")),
    "split": (str, _evaluation(metavar="NAME", help="A name, or all. An evaluation prefers test.")),
    "limit": (int, _evaluation(metavar="N", help="A seeded sample of N pairs.", least=1)),
    "sample_seed": (int, _evaluation(metavar="N", help="Seeds that sample. By default 0.")),
    "max_new_tokens": (int, _evaluation(metavar="N", help="By default from the longest target.", least=1)),
}
Student = Annotated[Path, Argument(metavar="MODEL_DIR", help="What `distill train` wrote, or a checkpoint.")]
Readouts = Annotated[str | None, Option(metavar="A,B", help="The tokens to read, such as ENT,SUM.")]
Endpoints = Annotated[
    list[str] | None, Option(metavar="URL", help="vLLM servers of the student: one that generates, and one that pools.")
]


@app.command()
@with_flags(_TRAINING_FLAGS)
def train(
    shards: Annotated[Path, Argument(help="One variant's shards, or a run folder.")],
    model: Model,
    out: Annotated[Path, Option(metavar="DIR", help="The student's folder. The same one again resumes.")],
    variant: Annotated[str | None, Option(metavar="NAME", help="Of a run. By default semantic-boundary.")] = None,
    bf16: Annotated[bool | None, _BF16] = None,
    seed: Annotated[int | None, _training(metavar="N", help="Seeds the batch order. By default 0.")] = None,
    **shared: Any,
) -> None:
    """Train a student on one variant, with the contrastive and the language-model loss."""
    flags = locals() | shared
    with _student_command():
        from distill.student.data.shards import Shards, find_variant
        from distill.student.training import stage as training
        from distill.student.training.plan import plan_training

        opened = Shards(find_variant(shards, variant), flags["images"])
        plan = plan_training(opened, model, _train_settings(flags, opened), flags["instruction"], processes.count())
        record = training.train(opened, plan, out)
    _show(f"trained    {record.variant}, {record.steps:,} steps, {record.contrastive_pool} pairs in each pool")
    _show(f"student    {out}")


@app.command()
@with_flags(_ENCODING_FLAGS)
def evaluate(
    student: Student,
    source: Annotated[str, Argument(help="MMEB-eval, or any source of pairs.")],
    as_json: AsJson = False,
    generations: Annotated[Path | None, Option(metavar="FILE.jsonl", help="Keep the student's text.")] = None,
    readouts: Readouts = None,
    endpoint: Endpoints = None,
    ablate: Annotated[bool, Option("--ablate", help="Also score each token alone, and each left out.")] = False,
    cache: Annotated[Path | None, Option(metavar="DIR", help="For encodings. By default MODEL_DIR.encodings.")] = None,
    images: SourceImages = None,
    batch_size: EncodeBatch = None,
    **shared: Any,
) -> None:
    """Print a student's recall and nDCG. The same command again resumes."""
    flags = locals() | shared
    with _student_command():
        from distill.store.folder import require_outside_runs
        from distill.student.evaluation.stage import Evaluation
        from distill.student.evaluation.text import evaluation_text
        from distill.student.record import read_record

        record = read_record(student)
        tokens = record.choose(names(readouts))
        if generations and (generations.suffix != ".jsonl" or generations.resolve() == Path(source).resolve()):
            raise UsageError("--generations takes a .jsonl file of its own.")
        for flag, path in given(**{"--generations": generations, "--cache": cache}).items():
            require_outside_runs(path, flag)
        settings = _encode_settings(flags)
        evaluation = Evaluation(student, _evaluation_set(source, images, flags), settings, cache)
        if processes.rank():
            return
        report = evaluation.report(tokens) | ({"ablation": evaluation.ablation(tokens)} if ablate else {})
        if generations:
            evaluation.write_generations(generations)
    _show(json.dumps(report, indent=2) if as_json else evaluation_text(report))


@app.command()
@with_flags(_ENCODING_FLAGS)
def embed(
    student: Student,
    source: Annotated[str, Argument(help="Any source of pairs.")],
    to: Annotated[Path, Option(metavar="DIR", help="For the Parquet files. The same one again resumes.")],
    readouts: Readouts = None,
    endpoint: Endpoints = None,
    qry_kind: QryKind = None,
    pos_kind: PosKind = None,
    images: SourceImages = None,
    batch_size: EncodeBatch = None,
    **shared: Any,
) -> None:
    """Write each query's and candidate's id, vector and generated evidence as Parquet."""
    flags = locals() | shared
    with _student_command():
        from distill.sources.pairs import Sample
        from distill.student import vector_files
        from distill.student.backend import Backend

        backend = Backend(student, _encode_settings(flags))
        tokens, opened = backend.record.choose(names(readouts)), _source(source, images, flags)
        counts, fell_back = vector_files.embed(
            backend, tokens, opened, Sample(flags["limit"], flags["sample_seed"] or 0), to
        )
    _show(f"inputs     {', '.join(f'{count:,} {name}' for name, count in counts.items())}")
    _show(
        f"fallback   {fell_back:,} of {counts['new'] + counts['stored']:,} vectors fell back to the last token written"
    )
    _show(f"vectors    {to}")


@app.command()
@with_flags(_TRAINING_FLAGS | _ENCODING_FLAGS)
def study(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder or a build with the six variants.")],
    model: Model,
    source: Annotated[str, Option("--eval", metavar="SOURCE", help="MMEB-eval, or any source of pairs.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="By default DIR/study. The same one resumes.")] = None,
    seeds: Annotated[str, Option(metavar="A,B", help="Each variant is trained once with each seed.")] = "0",
    cell: Annotated[str | None, Option(metavar="VARIANT", help="Run only this variant, as a job of its own.")] = None,
    format: TableFormat = "text",
    as_json: AsJson = False,
    eval_images: SourceImages = None,
    eval_batch_size: EncodeBatch = None,
    **shared: Any,
) -> None:
    """Train and evaluate the six variants alike, and print their table with the interaction."""
    flags = locals() | shared
    with _student_command():
        from distill.student.evaluation.text import study_text
        from distill.student.study import VariantStudy, open_builds
        from distill.targets.variants import VARIANTS

        from ..study import start_study

        if cell not in (None, *VARIANTS):
            raise UsageError(f"No cell {cell!r}. The cells are {', '.join(VARIANTS)}.")
        require_one_form(as_json, format)
        chosen_seeds = sorted(whole_numbers("--seeds", seeds))
        builds = open_builds(folder, flags["images"])
        planned = VariantStudy(
            arms=VARIANTS,
            out=out or folder / "study",
            training=_train_settings(flags, next(iter(builds.values()))[VARIANTS[0]]),
            builds=builds,
            model=model,
            seeds=chosen_seeds,
            template=flags["instruction"],
            evaluation_set=_evaluation_set(source, eval_images, flags),
            encoding=_encode_settings(flags | {"batch_size": eval_batch_size, "endpoint": None}),
        )
        if len(set(map(planned.order_seed, chosen_seeds))) < len(chosen_seeds) and not processes.rank():
            log.warning(
                "Some seeds share their Mixed orders. To vary them, first run `distill build --seeds %s`.", seeds
            )
        report = start_study(planned, cell)
    if report:
        _show(json.dumps(report, indent=2) if as_json else study_text(report, format))


@contextmanager
def _student_command() -> Iterator[None]:
    if processes.rank():
        log.setLevel("WARNING")
    processes.use_huge_pages()
    with stopping(), file_errors():
        require_student_extra()
        yield


def _train_settings(flags: dict[str, Any], shards: "Shards") -> "TrainSettings":
    from distill.student.settings import TrainSettings

    chosen = given(**{name: flags.get(name) for name in TrainSettings.model_fields})
    return TrainSettings.parse({"max_pixels": shards.max_pixels} | chosen, "Wrong option")


def _encode_settings(flags: dict[str, Any]) -> "EncodeSettings":
    from distill.student.settings import EncodeSettings

    chosen = {name: flags[name] for name in ("batch_size", "max_new_tokens", "bf16")}
    return EncodeSettings.parse(given(**chosen, endpoints=flags["endpoint"]), "Wrong option")


def _source(name: str, images: Path | None, flags: dict[str, Any], purpose: "Purpose" = "any") -> "Source":
    from distill.sources.opening import open_source

    options = names(flags["subsets"]), flags["split"], images, columns_option(flags["columns"])
    others: dict[str, Any] = {name: flags.get(name) for name in ("qry_kind", "pos_kind", *CORPUS_FLAGS)}
    return open_source(name, *options, purpose=purpose, **others)


def _evaluation_set(name: str, images: Path | None, flags: dict[str, Any]) -> "EvaluationSet":
    from distill.student.evaluation.evaluation_set import EvaluationSet

    return EvaluationSet(_source(name, images, flags, "evaluation"), flags["limit"], flags["sample_seed"] or 0)


def _show(text: str) -> None:
    if processes.rank() == 0:
        print(text)
