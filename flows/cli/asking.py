"""The commands that need a teacher."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import distill
from distill.core.errors import log

from . import options as flag
from .options import build_options, check_options, given, names
from .terminal import require_share, show_summary, stopping

app = typer.Typer()

_PREVIEW_PAIRS = 100

Teacher = Annotated[str | None, Option(metavar="NAME", help="A preset, a TOML file or a model id.")]
Vllm = Annotated[str | None, Option(metavar="PATH", help="The vLLM executable.")]


@app.command()
def demo(out: Annotated[Path, Option(metavar="DIR", help="The run folder.")] = Path("outputs/demo")) -> None:
    """Run a small embedded teacher over eight bundled pairs, on the CPU."""
    from ..demo import demo_config, example
    from ..start import start

    with stopping(resumable=True):
        _, summary = start(demo_config(out))
        assert summary is not None
        show_summary(summary, out)
        print(example(out))


@app.command("preview", help="Try a teacher on a sample (--limit, by default 100), and project the cost of the whole.")
@app.command()
@flag.with_flags(flag.CORPUS_FLAGS | flag.JUDGE_FLAGS | flag.CHECK_FLAGS | flag.BUILD_FLAGS)
def run(
    context: typer.Context,
    source: Annotated[str | None, Argument(help=flag.SOURCE_HELP)] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The run folder. The same one again resumes.")] = None,
    teacher: Teacher = None,
    endpoint: Annotated[list[str] | None, Option(metavar="URL", help="vLLM or a hosted API. May be repeated.")] = None,
    serve: Annotated[bool | None, Option("--serve", help="Start vLLM for the length of the run.")] = None,
    vllm: Vllm = None,
    vllm_args: Annotated[str | None, Option(metavar="'ARGS'", help="Further arguments for --serve's vLLM.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE.toml", help="Settings that these flags override.")] = None,
    images: flag.Images = None,
    subsets: flag.Subsets = None,
    split: flag.Split = None,
    columns: flag.Columns = None,
    keep_columns: Annotated[
        str | None, Option(metavar="A,B", help="Your own columns, to carry into the shards.")
    ] = None,
    qry_kind: flag.QryKind = None,
    pos_kind: flag.PosKind = None,
    limit: Annotated[int | None, Option(metavar="N", help="A seeded sample of N pairs, in proportion.")] = None,
    sample_seed: flag.SampleSeed = None,
    schema: flag.SchemaName = None,
    prompts: Annotated[Path | None, Option(metavar="DIR", help="Your own templates, or `none`.")] = None,
    ask: Annotated[str | None, Option(metavar="all|units", help="All units in one reply, or one by one.")] = None,
    thinking_budget: Annotated[int | None, Option(metavar="N", help="End the thinking after N tokens.")] = None,
    thinking: Annotated[str | None, Option(metavar="on|off", help="For a model that has the switch.")] = None,
    budgets: Annotated[
        str | None, Option(metavar="A,B", help="Of a preview: compare thinking budgets, or off.")
    ] = None,
    price: flag.Price = None,
    judge_price: Annotated[str | None, Option(metavar="IN,OUT", help="By default the list's, or else --price.")] = None,
    max_cost: flag.MaxCost = None,
    rpm: flag.Rpm = None,
    concurrency: Annotated[int | None, Option(metavar="N", help="For each server. By default from /metrics.")] = None,
    partition: Annotated[str | None, Option(metavar="I/N", help="Ask for one share only, I from 0.")] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run partitions on Ray: an address, or local.")] = None,
    workers: Annotated[int | None, Option(metavar="N", min=1, help="On Ray. By default one to a GPU or URL.")] = None,
    retry_failed: Annotated[bool | None, Option("--retry-failed", help="Give dropped inputs another round.")] = None,
    outage_wait: Annotated[float | None, Option(metavar="SECONDS", help="Before exit 3. By default 900.")] = None,
    min_usable: Annotated[float | None, Option(metavar="X", help="Exit 1 under this share. By default 0.9.")] = None,
    verify: Annotated[bool | None, Option("--verify", help="Ask again for the units that a judge doubts.")] = None,
    **shared: Any,
) -> None:
    """Ask the teacher for every input's evidence, then build the shards. With no SOURCE: the folder's run again."""
    flags = locals() | shared
    with stopping(resumable=True):
        if context.command.name == "preview":
            return _preview(flags)
        from ..start import start

        if budgets is not None:
            raise distill.UsageError("--budgets is for `preview`. A run takes one: --thinking-budget N.")
        if not config and not out:
            raise distill.UsageError("Give a SOURCE and --out DIR, or a --config file that holds them.")
        settings, summary = start(_config(flags), ray, workers)
    if summary is None:
        print(
            f"Partition {settings.partition} is done. When all are, run: distill build {shlex.quote(str(settings.out))}"
        )
        return
    show_summary(summary, out or settings.out)
    require_share(summary.pairs.written, summary.pairs.read, settings.min_usable, "pairs")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def serve(
    context: typer.Context,
    teacher: Annotated[str, Option(metavar="NAME", help="A preset, a TOML file or a model id.")],
    vllm: Vllm = None,
    host: Annotated[str, Option(help="Anyone who can reach it can use it, unless VLLM_API_KEY is set.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535)] = 8000,
    fp8: Annotated[bool, Option("--fp8", help="8-bit weights and cache. Its effect on quality is untested.")] = False,
    print_only: Annotated[bool, Option("--print", help="Print the command instead. Needs no vLLM.")] = False,
) -> None:
    """Start vLLM for a teacher, on all visible GPUs. Further arguments go to vLLM."""
    with stopping():
        from distill.teacher.choice import TeacherChoice
        from distill.teacher.vllm.command import ENVIRONMENT, require_vllm, serve_command

        resolved = TeacherChoice.of(teacher).resolve()
        executable = str(Path(vllm).expanduser()) if vllm and vllm[0] == "~" else vllm or "vllm"
        command = serve_command(resolved, executable, port, [*context.args, "--host", host], fp8)
        if fp8:
            log.warning("With --fp8 the teacher may answer differently, and its quality is untested. Compare a sample.")
        if print_only:
            print(*(f"{name}={value}" for name, value in ENVIRONMENT.items()), shlex.join(command))
            return
        require_vllm(executable)
        os.execvpe(executable, command, os.environ | ENVIRONMENT)


def _config(flags: dict[str, Any]) -> "distill.Config":
    plain = "source out teacher serve vllm images split limit sample_seed schema prompts ask concurrency partition"
    plain += " corpus qrels qry_kind pos_kind retry_failed min_usable verify revise_under thinking_budget thinking"
    plain += " price judge_price max_cost rpm"
    try:
        vllm_args = flags["vllm_args"] and shlex.split(flags["vllm_args"])
    except ValueError as error:
        raise distill.UsageError(f"--vllm-args: {error}.") from None
    return distill.Config.load(
        flags["config"],
        **given(**{name: flags[name] for name in plain.split()}),
        **given(endpoints=flags["endpoint"] or None, subsets=names(flags["subsets"]), vllm_args=vllm_args or None),
        **given(columns=flag.columns_option(flags["columns"]), keep_columns=names(flags["keep_columns"])),
        judge=_judge(flags),
        checks=check_options(flags),
        faults=given(outage_wait_s=flags["outage_wait"]),
        build=build_options(flags),
    )


def _judge(flags: dict[str, Any]) -> dict[str, Any]:
    return given(name=flags["judge"], endpoints=flags["judge_endpoint"] or None, calibration=flags["calibration"])


def _preview(flags: dict[str, Any]) -> None:
    """--limit sizes the sample. A config file's `limit` is that of the run to project."""
    from distill.core.settings import read_toml
    from distill.judge.settings import JudgeSettings
    from distill.preview.budgets import budgets_text, preview_budgets
    from distill.preview.stage import preview
    from distill.preview.text import preview_text

    if flags["ray"] or flags["workers"]:
        raise distill.UsageError("A preview runs in this process. Leave out --ray and --workers.")
    file = read_toml(flags["config"].expanduser()) if flags["config"] else {}
    if not flags["source"] and "source" not in file:
        raise distill.UsageError("Give a SOURCE, or a --config file that holds one.")
    # Without --verify, a judge only scores the sample.
    only_scores = _judge(flags) and not (flags["verify"] or file.get("verify"))
    judge = JudgeSettings.parse(_judge(flags), "Wrong option") if only_scores else None
    unset = dict.fromkeys(["limit", *(("judge", "judge_endpoint", "calibration") if judge else ())])
    config = _config(flags | unset | {"out": flags["out"] or file.get("out", "outputs/preview")})
    size, out = (
        _PREVIEW_PAIRS if flags["limit"] is None else flags["limit"],
        shlex.quote(str(flags["out"] or config.out)),
    )
    if flags["budgets"] is None:
        results = [preview(config, size, judge)]
        print(preview_text(results[0]), f"\nEvery pair of the sample: {results[0].folder / 'report.html'}", sep="\n")
        print(f"`distill run` with --out {out} reuses these replies.")
    else:
        by_budget = preview_budgets(config, size, _budgets(flags["budgets"]), judge)
        results = list(by_budget.values())
        print(
            budgets_text(by_budget),
            f"\nEvery pair of each sample: {results[0].folder / 'report-budget*.html'}",
            sep="\n",
        )
        print(f"`distill run` with --out {out} --thinking-budget N reuses the replies of budget N.")
        if None in by_budget:
            print("With --thinking off, it reuses those without thinking.")
    pairs = max((result.summary.pairs for result in results), key=lambda pairs: pairs.written)
    require_share(pairs.written, pairs.read, config.min_usable, "pairs")


def _budgets(text: str) -> list[int | None]:
    """None is for no thinking."""
    numbers = [part for part in names(text) or () if part.lower() != "off"]
    off: list[int | None] = [None] if numbers != names(text) else []
    return [*off, *(flag.whole_numbers("--budgets", ",".join(numbers)) if numbers or not off else ())]
