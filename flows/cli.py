"""The command line. Each command imports what it needs, so that `--help` is quick."""

import json
import logging
import os
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from tqdm import tqdm
from typer import Argument, Option

import distill

from . import options as flag
from .options import build_options, check_options, given, names

log = logging.getLogger("distill")
app = typer.Typer(
    help="Evidence targets for EviAlign: from MMEB pairs, through a teacher, to matched Arrow datasets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Teacher = Annotated[str | None, Option(metavar="NAME", help="A preset, a TOML file or a model id.")]
Vllm = Annotated[str | None, Option(metavar="PATH", help="The vLLM executable.")]


@app.command()
def demo(out: Annotated[Path, Option(metavar="DIR", help="The run folder.")] = Path("outputs/demo")) -> None:
    """Run a small embedded teacher over eight bundled pairs, on the CPU."""
    from .demo import demo_config, example
    from .start import start

    with _stopping(resumable=True):
        summary = start(demo_config(out))
        assert summary is not None
        _show(summary, out)
        print(example(out))


@app.command()
def run(
    source: Annotated[str | None, Argument(help="An MMEB-train folder, a table, or TIGER-Lab/MMEB-train.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The run folder. The same one again resumes.")] = None,
    teacher: Teacher = None,
    endpoint: Annotated[list[str] | None, Option(metavar="URL", help="A vLLM server. May be repeated.")] = None,
    serve: Annotated[bool | None, Option("--serve", help="Start vLLM for the length of the run.")] = None,
    vllm: Vllm = None,
    config: Annotated[Path | None, Option(metavar="FILE.toml", help="Settings that these flags override.")] = None,
    images: Annotated[Path | None, Option(metavar="ROOT", help="What image paths are relative to.")] = None,
    subsets: Annotated[str | None, Option(metavar="A,B", help="By default the retrieval subsets.")] = None,
    split: Annotated[str | None, Option(help="By default original.")] = None,
    limit: Annotated[int | None, Option(metavar="N", help="A seeded sample of N pairs, in proportion.")] = None,
    sample_seed: Annotated[int | None, Option(metavar="N", help="Seeds that sample. By default 0.")] = None,
    schema: flag.SchemaName = None,
    prompts: Annotated[Path | None, Option(metavar="DIR", help="Templates in place of the bundled ones.")] = None,
    ask: Annotated[str | None, Option(metavar="all|units", help="All units in one reply, or one by one.")] = None,
    concurrency: Annotated[int | None, Option(metavar="N", help="For each server. By default from /metrics.")] = None,
    partition: Annotated[str | None, Option(metavar="I/N", help="Ask for one share only, I from 0.")] = None,
    retry_failed: Annotated[bool | None, Option("--retry-failed", help="Give dropped inputs another round.")] = None,
    outage_wait: Annotated[float | None, Option(metavar="SECONDS", help="Before exit 3. By default 900.")] = None,
    min_usable: Annotated[float | None, Option(metavar="X", help="Exit 1 under this share. By default 0.9.")] = None,
    skip_checks: flag.SkipChecks = None,
    language: flag.Language = None,
    variants: flag.Variants = None,
    tokenizer: flag.Tokenizer = None,
    seed: flag.Seed = None,
    embed_images: flag.EmbedImages = None,
    max_rung: flag.MaxRung = None,
    share_order: flag.ShareOrder = None,
    allow_identity: flag.AllowIdentity = None,
    trailing_keeps_tokens: flag.TrailingTokens = None,
    max_shard_mb: flag.MaxShardMb = None,
) -> None:
    """Ask the teacher for every input's evidence, then build the shards."""
    flags = dict(locals())
    plain = "source out teacher serve vllm images split limit sample_seed schema prompts ask concurrency partition"
    with _stopping(resumable=True):
        from .start import start

        if not config and not (source and out):
            raise distill.UsageError("Give a SOURCE and --out DIR, or a --config file that holds them.")
        settings = distill.Config.load(
            config,
            **given(**{name: flags[name] for name in plain.split()}),
            **given(endpoints=endpoint or None, subsets=names(subsets), retry_failed=retry_failed),
            **given(min_usable=min_usable),
            checks=check_options(flags),
            faults=given(outage_wait_s=outage_wait),
            build=build_options(flags),
        )
        summary = start(settings)
    if summary is None:
        print(
            f"Partition {settings.partition} is done. When all are, run: distill build {shlex.quote(str(settings.out))}"
        )
        return
    _show(summary, out or settings.out)
    _require_share(summary["pairs"]["written"], summary["pairs"]["read"], settings.min_usable, "pairs")


@app.command()
def build(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder, finished or not.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Write here, and leave the run's own shards.")] = None,
    images: Annotated[Path | None, Option(metavar="ROOT", help="Where the images to embed are now.")] = None,
    skip_checks: flag.SkipChecks = None,
    language: flag.Language = None,
    variants: flag.Variants = None,
    tokenizer: flag.Tokenizer = None,
    seed: flag.Seed = None,
    embed_images: flag.EmbedImages = None,
    max_rung: flag.MaxRung = None,
    share_order: flag.ShareOrder = None,
    allow_identity: flag.AllowIdentity = None,
    trailing_keeps_tokens: flag.TrailingTokens = None,
    max_shard_mb: flag.MaxShardMb = None,
) -> None:
    """Make shards from the stored replies. Needs no teacher."""
    flags = dict(locals())
    with _stopping():
        summary = distill.build(folder, out=out, images=images, checks=check_options(flags), **build_options(flags))
    _show(summary, out or folder)


@app.command()
def validate(
    path: Annotated[Path, Argument(help="A run folder, shards, the authors' JSON, or JSON Lines.")],
    field: Annotated[str, Option(help="The field of a JSON line that holds the text.")] = "text",
    variant: Annotated[str | None, Option(metavar="NAME", help="What the text should be, or which shards.")] = None,
    schema: flag.SchemaName = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    problems: Annotated[Path | None, Option(metavar="FILE.jsonl", help="A line for each unusable item.")] = None,
    min_usable: Annotated[float | None, Option(metavar="X", min=0, max=1, help="Exit 1 under this share.")] = None,
    skip_checks: flag.SkipChecks = None,
    language: flag.Language = None,
) -> None:
    """Print the well-formed and usable rates, and audit the controls."""
    checks = check_options(locals())
    with _stopping():
        from distill.report.text import report_text

        report = distill.validate(path, field=field, variant=variant, schema=schema, checks=checks, problems=problems)
    print(json.dumps(report, indent=2) if as_json else report_text(report))
    if report.get("audit") and not report["audit"]["passed"]:
        log.error("The audit of the controls failed.")
        raise typer.Exit(1)
    _require_share(report["usable"], report["total"], min_usable or 0, "targets")


@app.command("import")
def import_(
    file: Annotated[Path, Argument(metavar="FILE.json", help="Targets in the authors' format.")],
    out: Annotated[Path, Option(metavar="DIR", help="The run folder to make.")],
    keep_unusable: Annotated[bool, Option("--keep-unusable", help="Keep targets that a check refuses.")] = False,
    schema: flag.SchemaName = None,
    skip_checks: flag.SkipChecks = None,
    language: flag.Language = None,
    variants: flag.Variants = None,
    tokenizer: flag.Tokenizer = None,
    seed: flag.Seed = None,
) -> None:
    """Make a run folder and its shards from targets that you hold. Needs no teacher and no images."""
    flags = dict(locals())
    with _stopping():
        chosen = given(schema=schema) | build_options(flags)
        summary = distill.import_records(file, out, keep_unusable=keep_unusable, checks=check_options(flags), **chosen)
    _show(summary, out)


@app.command()
def export(
    folder: Annotated[Path, Argument(metavar="DIR", help="A built run folder, or one variant's shards.")],
    to: Annotated[Path, Option(metavar="FILE.json", help="The file to write.")],
    variant: Annotated[str | None, Option(metavar="NAME", help="By default semantic-boundary.")] = None,
    block_size: Annotated[int | None, Option(metavar="N", help="Shuffle, in blocks of N from one subset.")] = None,
    seed: Annotated[int, Option(min=0, max=2**63 - 1, help="Seeds that shuffle.")] = 0,
    instruction: Annotated[Path | None, Option(metavar="FILE.j2", help="The end of each human turn.")] = None,
    force: Annotated[bool, Option("--force", help="Export what the authors' trainer would misread.")] = False,
) -> None:
    """Write one variant in the authors' format."""
    with _stopping():
        count = distill.export(
            folder, to, variant=variant, block_size=block_size, seed=seed, instruction=instruction, force=force
        )
    print(f"{count:,} records in {to}, with blank.jpg beside it. Image paths are as in the source, so zipped images")
    print(f"must be unpacked there: unzip 'SNAPSHOT/images_zip/*.zip' -d {shlex.quote(str(to.parent / 'images'))}")


@app.command()
def serve(
    teacher: Annotated[str, Option(metavar="NAME", help="A preset, a TOML file or a model id.")],
    vllm: Vllm = None,
    port: Annotated[int, Option(min=1, max=65535, help="The port, on 127.0.0.1.")] = 8000,
    print_only: Annotated[bool, Option("--print", help="Print the command instead.")] = False,
) -> None:
    """Start vLLM with the flags that a teacher needs."""
    with _stopping():
        from distill.teacher.config import resolve_teacher, teacher_settings
        from distill.teacher.server import ENVIRONMENT, require_vllm, serve_command

        command = serve_command(resolve_teacher(teacher_settings(teacher)), vllm or "vllm", port)
        if print_only:
            print(*(f"{name}={value}" for name, value in ENVIRONMENT.items()), shlex.join(command))
            return
        require_vllm(command[0])
        os.execvpe(command[0], command, os.environ | ENVIRONMENT)


def _show(summary: dict[str, Any], out: Path) -> None:
    from distill.report.text import summary_text

    print(summary_text(summary), f"shards     {out / 'shards'}", sep="\n")


def _require_share(usable: int, total: int, least: float, what: str) -> None:
    share = usable / total if total else 0
    if share < least:
        log.error("Only %.1f%% of the %s are usable, and --min-usable is %g.", 100 * share, what, least)
        raise typer.Exit(1)


@contextmanager
def _stopping(resumable: bool = False) -> Iterator[None]:
    """Turn an error or a signal into one line and its exit status."""
    resume = " The replies so far are kept: run the same command again to resume." if resumable else ""
    try:
        yield
    except distill.DistillError as error:
        log.error("%s%s", " ".join(str(error).split()), resume if error.exit_status == 3 else "")
        raise typer.Exit(error.exit_status) from None
    except KeyboardInterrupt:
        log.warning("Interrupted.%s", resume)
        sys.stderr.flush()
        os._exit(130)  # all is on disk; Prefect's and PyTorch's exit hooks would only take seconds


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        tqdm.write(level + record.getMessage(), file=sys.stderr)


def main() -> None:
    log.addHandler(_AboveTheBar())
    log.setLevel(logging.INFO)
    log.propagate = False
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    app(prog_name="distill")
