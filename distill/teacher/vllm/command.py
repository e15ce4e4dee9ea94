"""vLLM's command line for a teacher: by the installed version, the visible GPUs and the user's own arguments."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache

from distill.core.errors import UsageError
from distill.core.records import MAX_IMAGES
from distill.core.teacher_settings import TeacherConfig
from distill.core.versions import NOT_RECORDED

ENVIRONMENT = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}

IMAGE_LIMIT = f'{{"image":{MAX_IMAGES},"video":0}}'
_OLDEST = (0, 10, 2)
_SHORT = {"-tp": "--tensor-parallel-size", "-pp": "--pipeline-parallel-size", "-dp": "--data-parallel-size"}
# Before this version, the parser on the right. `qwen3` then needed the opening tag, which Qwen3-VL's template writes.
_OLDER_PARSERS = {"qwen3": ((0, 32), "deepseek_r1")}
_FP8_RENAMED = (0, 32)
# From this many GiB: (sequences, tokens in a step). By default, vLLM leaves an A100 or a GPU under 70 GiB at 256 and
# 2,048, which is under two image prompts. An A100 keeps its tokens, since vLLM's makers found that more slow it down.
_BATCH_LIMITS = {160: (1024, 16384), 70: (1024, 8192), 38: (512, 4096), 0: (256, 2048)}
_A100_TOKENS = 2048
# From 0.34, vLLM takes all of a GPU. The embedded judge and the encoders need some of it.
_MOST_MEMORY, _LEAST_MEMORY, _FREE_MIB = 0.9, 0.8, 4096

Flags = dict[str, list[str]]


def serve_command(
    teacher: TeacherConfig, vllm: str, port: int, arguments: Sequence[str] = (), fp8: bool = False
) -> list[str]:
    """A later flag overrides an earlier one: ours, then the teacher's, then the user's. Assumes the newest vLLM."""
    version = _version(vllm) if shutil.which(vllm) else None
    if version and version < _OLDEST:
        raise UsageError(f"{vllm} is vLLM {'.'.join(map(str, version))}, and 0.10.2 or later is needed.")
    flags: Flags = {"--host": ["127.0.0.1"], "--port": [str(port)]}
    if parser := teacher.reasoning_parser:
        since, older = _OLDER_PARSERS.get(parser, ((), parser))
        flags["--reasoning-parser"] = [older if version and version < since else parser]
    flags |= {"--limit-mm-per-prompt": [IMAGE_LIMIT], "--mm-processor-cache-gb": ["0"]}
    flags |= _limits_by_gpu()
    if fp8:
        method = "fp8" if version and version < _FP8_RENAMED else "fp8_per_tensor"
        flags |= {"--quantization": [method], "--kv-cache-dtype": ["fp8"]}
    flags |= parsed(teacher.serve_args) | parsed(arguments)
    if (replicas := _visible_gpus() // gpus_of_a_replica(teacher, arguments)) > 1:
        flags.setdefault("--data-parallel-size", [str(replicas)])
    return [vllm, "serve", teacher.model, *(word for name, values in flags.items() for word in (name, *values))]


def require_vllm(vllm: str) -> None:
    if not shutil.which(vllm):
        raise UsageError(f"No executable {vllm}. Install the extra `vllm`, or give one with --vllm.")


def installed_vllm(vllm: str) -> str:
    return f"vLLM {'.'.join(map(str, version))}" if (version := _version(vllm)) else NOT_RECORDED


def gpus_of_a_replica(teacher: TeacherConfig, arguments: Sequence[str]) -> int:
    flags, count = parsed(teacher.serve_args) | parsed(arguments), 1
    for name in ("--tensor-parallel-size", "--pipeline-parallel-size"):
        size = "".join(flags.get(name, ["1"])[-1:])
        if not size.isdecimal() or not int(size):
            raise UsageError(f"{name} takes a number of GPUs, not {size!r}.")
        count *= int(size)
    return count


def parsed(arguments: Sequence[str]) -> Flags:
    """Each flag with its values, under the name that vLLM's help gives it."""
    flags: Flags = {}
    values = None
    for argument in arguments:
        if re.match(r"--?[A-Za-z]", argument):
            name, equals, value = argument.partition("=")
            name, dot, key = name.partition(".")
            name = _SHORT.get(name, name.replace("_", "-")) + dot + key
            values = flags[name] = [*flags[name], name] if name in flags else []  # some flags are meant to repeat
            values += [value] if equals else []
        elif values is None:
            raise UsageError(f"Arguments for vLLM start with a flag, not with {argument!r}. --teacher names the model.")
        else:
            values.append(argument)
    return flags


@cache
def _version(vllm: str) -> tuple[int, ...] | None:
    """None where it does not tell, as on a login node without a GPU, or for a build from source."""
    found = re.findall(r"^(?:vllm )?v?(\d+)\.(\d+)\.(\d+)", _output(vllm, "--version"), re.MULTILINE)
    return tuple(map(int, found[-1])) if found and found[-1][:2] != ("0", "0") else None


def _limits_by_gpu() -> Flags:
    """For the smallest visible GPU. None where there is no GPU to ask."""
    listed = _output("nvidia-smi", "--query-gpu=index,uuid,name,memory.total", "--format=csv,noheader,nounits")
    gpus = re.findall(r"^(\d+), (\S+), (.+), (\d+)$", listed, re.MULTILINE)
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = [name.strip() for name in visible.split(",")]
        gpus = [
            gpu for gpu in gpus if gpu[0] in names or any(n.startswith("GPU-") and gpu[1].startswith(n) for n in names)
        ]
    if not gpus:
        return {}
    mebibytes, name = min((int(memory), name) for _, _, name, memory in gpus)
    sequences, tokens = next(limits for least, limits in _BATCH_LIMITS.items() if mebibytes >= 1024 * least)
    return {
        "--gpu-memory-utilization": [f"{min(_MOST_MEMORY, max(_LEAST_MEMORY, 1 - _FREE_MIB / mebibytes)):.2g}"],
        "--max-num-seqs": [str(sequences)],
        "--max-num-batched-tokens": [str(_A100_TOKENS if "A100" in name else tokens)],
    }


def _visible_gpus() -> int:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return len(re.findall(r"^GPU \d+:", _output("nvidia-smi", "--list-gpus"), re.MULTILINE))
    return len([name for name in listed.split(",") if name.strip() not in ("", "-1")])


def _output(*command: str) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env=os.environ | ENVIRONMENT, timeout=300
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")
