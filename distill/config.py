"""The config of a run."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from distill.core.errors import log
from distill.core.kinds import KINDS
from distill.core.money import Price
from distill.core.settings import FrozenModel, merged, read_toml
from distill.core.teacher_settings import without_secrets
from distill.evidence.checks import CheckSettings
from distill.evidence.schema import DEFAULT_SCHEMA
from distill.judge.settings import JudgeSettings
from distill.sources.tables.values import as_kind, plain_name
from distill.store.kept_columns import require_free
from distill.store.lock import Partition
from distill.teacher.vllm.command import parsed
from distill.teacher.vllm.faults import FaultSettings
from distill.teacher.vllm.urls import base_urls

NO_PROMPTS = Path("none")


class Config(FrozenModel):
    """Every flag of `distill run`, and every key of its config file."""

    source: str | None = None
    """An MMEB folder, a table of pairs, a saved data set, or a name on the hub. Without one, the folder's run again."""
    out: Path
    """The run folder."""
    images: Path | None = None
    """What image paths are relative to. By default the source's folder."""
    corpus: Path | None = None
    """The table of the candidates that the source names by id."""
    qrels: Path | None = None
    """With `corpus`: which candidates belong to each query of the source."""
    subsets: tuple[str, ...] | None = Field(default=None, min_length=1)
    """By default the retrieval subsets that the source has, or else all. `all` names every one."""
    split: str | None = None
    """Picks files by their names, and rows by their column `split`. By default those for training; `all` is all."""
    columns: dict[str, str] = {}
    """For each of MMEB's column names, the table's own."""
    keep_columns: tuple[str, ...] = ()
    """Columns of the source that every variant and export carries along."""
    qry_kind: str | None = Field(default=None, json_schema_extra={"enum": [*KINDS, None]})
    """The kind of each query that fits it. A column `qry_kind` overrides it."""
    pos_kind: str | None = Field(default=None, json_schema_extra={"enum": [*KINDS, None]})
    """The same for the candidates."""
    limit: int | None = Field(default=None, ge=1)
    """A seeded sample of this many pairs, across the subsets in proportion."""
    sample_seed: int = Field(default=0, ge=-(2**63), lt=2**63)
    """Seeds that sample."""
    unit_schema: str = Field(default=DEFAULT_SCHEMA, alias="schema")
    """A bundled schema's name, or a TOML file."""
    prompts: Path | None = None
    """A folder of templates that take the place of the bundled ones, or `none` for those."""
    teacher: str | dict[str, Any] | None = None
    """A preset, a TOML file, a model id, or a table of teacher settings. By default, what the endpoint serves."""
    ask: Literal["all", "units"] | None = None
    """All units in one reply, or one question per unit. By default as the teacher's preset says."""
    endpoints: tuple[str, ...] = ()
    """The URLs of servers of one model: vLLM, or a hosted API."""
    serve: bool = False
    """Start vLLM for the length of the run."""
    vllm: str = "vllm"
    """The executable for `serve`."""
    vllm_args: tuple[str, ...] = ()
    """Further arguments for it."""
    concurrency: int | None = Field(default=None, ge=1)
    """Requests in flight to each endpoint. By default sized from its /metrics."""
    partition: str | None = Field(default=None, pattern=r"^\d{1,6}/\d{1,6}$")
    """I/N, with I from 0: ask for this share of the inputs only, and build nothing."""
    thinking_budget: int | None = Field(default=None, ge=1, le=1_000_000)
    """In tokens, in place of the teacher's own. `max_tokens` is raised if the answer would not fit after it."""
    thinking: Literal["on", "off"] | None = None
    """For a model that has the switch. By default as the teacher's preset says, or else as the server likes."""
    price: Price | None = None
    """For a million tokens, as "IN,OUT". By default that of the bundled price list, if it has the model."""
    judge_price: Price | None = None
    """Of a served judge. By default that of the list, or else `price`."""
    max_cost: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The most that the folder may cost, over all commands and partitions."""
    rpm: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """The most requests a minute to each of the teacher's endpoints. Partitions share them."""
    retry_failed: bool = False
    """Give dropped inputs another round."""
    min_usable: float = Field(default=0.9, ge=0, le=1)
    """The share of pairs written under which the command exits with 1. 0 also turns off the early stop."""
    verify: bool = False
    """Score each unit with a judge, and ask again for those that it doubts."""
    judge: JudgeSettings = JudgeSettings()
    """The judge for `verify`."""
    revise_under: float | None = Field(default=None, ge=0, le=1)
    """With `verify`, a unit with less support is asked for again. By default 0.5."""
    checks: CheckSettings = CheckSettings()
    """The content checks. Those left out keep their last values."""
    faults: FaultSettings = FaultSettings()
    """Time-outs, retries and outages."""
    build: dict[str, Any] = {}
    """Build options. Those left out keep their last values."""

    @classmethod
    def load(cls, file: str | Path | None = None, **overrides: Any) -> Self:
        """From a TOML file, with `overrides` laid over it. A wrong value raises UsageError."""
        values = read_toml(Path(file).expanduser()) if file else {}
        if isinstance(table := values.get("teacher"), dict) and isinstance(overrides.get("teacher"), str | Path):
            log.warning("--teacher replaces all of [teacher] in %s, so these are not used: %s.", file, ", ".join(table))
        return cls.parse(merged(values, overrides), f"Wrong option or setting in {file}" if file else "Wrong option")

    @field_validator("source", "unit_schema", "teacher", "vllm", mode="before")
    @classmethod
    def _path_as_text(cls, value: object) -> object:
        return str(value) if isinstance(value, Path) else value

    @field_validator("qry_kind", "pos_kind")
    @classmethod
    def _in_any_spelling(cls, kind: str | None) -> str | None:
        return as_kind(kind, "a kind") or None

    @field_validator("keep_columns")
    @classmethod
    def _not_ours(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        require_free(names)
        return tuple({plain_name(name): name for name in names}.values())

    @field_validator("out", "images", "corpus", "qrels", "prompts")
    @classmethod
    def _absolute(cls, path: Path | None, info: ValidationInfo) -> Path | None:
        return (
            path
            if path is None or (path == NO_PROMPTS and info.field_name == "prompts")
            else path.expanduser().absolute()
        )

    _base_urls = field_validator("endpoints")(base_urls)

    @field_validator("vllm")
    @classmethod
    def _found_from_anywhere(cls, vllm: str) -> str:
        return str(Path(vllm).expanduser().absolute()) if "/" in vllm else vllm

    @field_validator("vllm_args")
    @classmethod
    def _ours_to_set(cls, arguments: tuple[str, ...]) -> tuple[str, ...]:
        if parsed(without_secrets(arguments)).keys() & {"--host", "--port"}:
            raise ValueError("a run's own server is on a free loopback port; for another, use `distill serve`")
        return arguments

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.serve and self.endpoints:
            raise ValueError("give --serve or --endpoint, not both")
        if self.vllm_args and not self.serve:
            raise ValueError("--vllm-args needs --serve")
        if not self.verify and (self.judge != JudgeSettings() or self.revise_under is not None):
            raise ValueError("a judge is used only with --verify")
        if self.thinking == "off" and self.thinking_budget:
            raise ValueError("give --thinking off or --thinking-budget, not both")
        Partition.of_text(self.partition)
        return self
