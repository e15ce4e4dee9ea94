"""What a run takes over from the earlier one in its folder, so that a flag which is left out costs nothing."""

import os
from pathlib import Path
from typing import Any

from distill.config import NO_PROMPTS, Config
from distill.core.errors import UsageError, log
from distill.core.settings import merged, read_toml
from distill.evidence.schema import DEFAULT_SCHEMA
from distill.sources.hashes import table_hashes
from distill.sources.mmeb import TASKS
from distill.sources.source import Source
from distill.store.manifest import Manifest

OF_THE_TEACHER = {"teacher", "ask", "thinking_budget", "thinking"}
OF_THE_RECIPE = {*OF_THE_TEACHER, "schema", "prompts"}
_OF_THE_INPUTS = {"qry_kind", "pos_kind", "sample_seed"}
_OF_THE_TABLES = {"split", "columns", "keep_columns"}
_BESIDE_THE_SOURCE = {"images", "corpus", "qrels"}
_OF_THE_SERVER = {"endpoints", "serve", "vllm", "vllm_args"}
OF_THE_MONEY = {"price", "judge_price", "max_cost", "rpm"}
_OF_ONE_COMMAND = {"out", "partition", "retry_failed", "build", "checks"}
_NOT_WORTH_SAYING = {"schema": DEFAULT_SCHEMA, "prompts": str(NO_PROMPTS)}


def given_settings(config: Config) -> dict[str, Any]:
    """Those that are not left out, in a form that needs neither the working folder nor the teacher's file."""
    given = config.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    if config.source and (path := Path(config.source).expanduser()).exists():
        given["source"] = os.path.abspath(path)  # noqa: PTH100 - `resolve` would follow the hub cache's links
    if isinstance(config.teacher, str) and config.teacher.lower().endswith(".toml"):
        given["teacher"] = read_toml(Path(config.teacher).expanduser())
    return given


def completed(given: dict[str, Any], earlier: Manifest | None) -> Config:
    """With the folder's values for what is left out: without a source all, and otherwise those that cost replies."""
    if not earlier and "source" not in given:
        raise UsageError(f"Give a SOURCE: {given['out']} holds no run to finish or repeat.")
    if not earlier:
        return Config.parse(given, "Wrong option")
    stored: dict[str, Any] = earlier.config | {
        name: _moved(earlier, name, given["out"]) for name in ("source", *_BESIDE_THE_SOURCE)
    }
    kept = {name: stored[name] for name in _names_to_keep(given, stored) & stored.keys()}
    if "source" in given:
        named = (name for name in sorted(kept.keys() - given.keys() - _OF_THE_SERVER) if kept[name])
        if said := [name for name in named if kept[name] != _NOT_WORTH_SAYING.get(name)]:
            log.info("Keeping the folder's %s.", ", ".join(said))
    else:
        kept["retry_failed"] = not earlier.retry_asked
        if "judge" in kept and not Path(kept["judge"]["calibration"] or "").is_file():
            kept["judge"] = kept["judge"] | {"calibration": None}  # the folder has its values
    kept["checks"] = {"language": stored["checks"]["language"]}  # the prompts name it
    return Config.parse(merged(kept, given), "Wrong option")


def _names_to_keep(given: dict[str, Any], stored: dict[str, Any]) -> set[str]:
    names = stored.keys() - _OF_ONE_COMMAND
    if source := given.get("source"):
        names = OF_THE_RECIPE | _OF_THE_INPUTS | OF_THE_MONEY | (set() if "teacher" in given else _OF_THE_SERVER)
        if _is_same_source(source, stored["source"]):
            names |= _OF_THE_TABLES | (_BESIDE_THE_SOURCE if source == stored["source"] else set())
    if given.get("endpoints") or given.get("serve"):
        names -= {"serve", "vllm_args"} if given.get("endpoints") else {"endpoints"}
    if (judge := given.get("judge")) and not judge.items() <= stored.get("judge", {}).items():
        names -= {"judge_price"}
    if given.get("thinking") == "off":
        names -= {"thinking_budget"}
    if "thinking_budget" in given and stored.get("thinking") == "off":
        names -= {"thinking"}
    if given.get("teacher", stored["teacher"]) != stored["teacher"]:  # they were another model's
        names -= {"price", "rpm"}
    return names - ({"teacher", "columns"} & given.keys())  # these tables are replaced, not merged


def _is_same_source(source: str, stored: str) -> bool:
    """Even if it was moved or renamed."""
    return Path(source).name == Path(stored).name or not Path(stored).exists()


def reads_every_split(config: Config, earlier: Manifest | None) -> bool:
    if not earlier or not earlier.every_split or config.split:
        return False
    return _is_same_source(str(config.source), earlier.config["source"])


def recognised(source: Source, config: Config, earlier: Manifest | None) -> Source:
    """With its hashes. A file that was only renamed keeps its subset's name, and so its pairs keep their ids."""
    hashes = table_hashes(source.tables, earlier.tables if earlier else ())
    name = source.name
    if earlier and earlier.source_name:
        is_same = [table.sha256 for table in hashes] == [table.sha256 for table in earlier.tables]
        name = earlier.source_name if is_same or config.source == earlier.config["source"] else name
    taskless = earlier.taskless_subsets if earlier and not earlier.preview else ()
    if tasks := [subset for subset in taskless if subset in TASKS]:
        log.info(
            "%s keep the prompts that they were asked with. A new --out gives each task its own.", ", ".join(tasks)
        )
    return source.model_copy(update={"hashes": hashes, "name": name, "taskless_subsets": taskless})


def _moved(earlier: Manifest, name: str, out: str) -> str | None:
    """A path that is gone is looked for where it would be had it moved along with the run folder."""
    path, earlier_out = earlier.config.get(name), earlier.config.get("out")
    if not path or not earlier_out or Path(path).exists():
        return path
    along = os.path.normpath(Path(out, os.path.relpath(path, earlier_out)))
    return along if Path(along).exists() else path
