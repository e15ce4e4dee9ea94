"""The commands that need a teacher."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import distill

from . import options as flag
from .options import build_options, check_options, given, names
from .terminal import require_share, show_summary, stopping

app = typer.Typer()

Teacher = Annotated[str | None, Option(metavar="NAME", help="A preset, a TOML file or a model id.")]
Vllm = Annotated[str | None, Option(metavar="PATH", help="The vLLM executable.")]


@app.command()
def demo(out: Annotated[Path, Option(metavar="DIR", help="The run folder.")] = Path("outputs/demo")) -> None:
    """Run a small embedded teacher over eight bundled pairs, on the CPU."""
    from ..demo import demo_config, example
    from ..start import start

    with stopping(resumable=True):
        summary = start(demo_config(out))
        assert summary is not None
        show_summary(summary, out)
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
    with stopping(resumable=True):
        from ..start import start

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
    show_summary(summary, out or settings.out)
    require_share(summary["pairs"]["written"], summary["pairs"]["read"], settings.min_usable, "pairs")


@app.command()
def serve(
    teacher: Annotated[str, Option(metavar="NAME", help="A preset, a TOML file or a model id.")],
    vllm: Vllm = None,
    port: Annotated[int, Option(min=1, max=65535, help="The port, on 127.0.0.1.")] = 8000,
    print_only: Annotated[bool, Option("--print", help="Print the command instead.")] = False,
) -> None:
    """Start vLLM with the flags that a teacher needs."""
    with stopping():
        from distill.teacher.config import resolve_teacher, teacher_settings
        from distill.teacher.server import ENVIRONMENT, require_vllm, serve_command

        command = serve_command(resolve_teacher(teacher_settings(teacher)), vllm or "vllm", port)
        if print_only:
            print(*(f"{name}={value}" for name, value in ENVIRONMENT.items()), shlex.join(command))
            return
        require_vllm(command[0])
        os.execvpe(command[0], command, os.environ | ENVIRONMENT)
