"""A build's summary and a run's status, for a person at a terminal."""

from distill.core.shares import duration, percent
from distill.core.tables import counts, labelled
from distill.shards.status import RunStatus
from distill.shards.summary import InputCounts, Summary


def summary_text(summary: Summary) -> str:
    support, edits, mined, thoughts = summary.support, summary.edits, summary.negatives, summary.chains_of_thought
    lines = [("pairs", ", ".join(f"{count:,} {name}" for name, count in summary.pairs)), *input_lines(summary.inputs)]
    if summary.reasons:
        lines.append(("dropped", f"{counts(summary.reasons)} (see rejects.jsonl)"))
    if support and support.scored_inputs and support.unsupported_inputs is not None:
        unsupported = _share(support.unsupported_inputs, support.scored_inputs)
        lines.append(("support", f"{unsupported} of {support.scored_inputs:,} scored inputs have an unsupported unit"))
    if edits:
        excluded = f"{edits.excluded_pairs:,} pair(s) excluded"
        lines.append(("edits", f"{edits.units:,} unit(s) of {edits.inputs:,} input(s) changed, {excluded}"))
    if mined:
        lines.append(
            ("negatives", f"{mined.negatives} a query; {mined.too_few:,} of {mined.queries:,} queries have fewer")
        )
    if summary.tokens.completion:
        tokens = f"{summary.tokens.prompt:,} prompt tokens, {summary.tokens.completion:,} generated tokens"
        lines.append(("cost", f"{summary.requests:,} replies, {tokens}"))
    if summary.cost:
        lines.append(("spent", str(summary.cost)))
    if len(versions := summary.model_versions or {}) > 1:
        lines.append(("model", f"it has changed between replies: {counts(versions)}"))
    if summary.not_sent:
        lines.append(("not sent", ", ".join(summary.not_sent)))
    if thoughts:
        lines.append(("thinking", f"{thoughts.empty:,} of {thoughts.inputs:,} inputs have an empty chain of thought"))
    return labelled([*lines, ("variants", ", ".join(summary.variants))])


def input_lines(inputs: InputCounts) -> list[tuple[str, str]]:
    settled, tried = inputs.total - inputs.pending, inputs.first_tries
    first = [f"{_share(inputs.usable_first_try, tried)} usable"]
    if inputs.well_formed_first_try is not None:
        first.append(f"{_share(inputs.well_formed_first_try, tried)} well-formed")
    if inputs.thinking_capped_first_try:
        first.append(f"{_share(inputs.thinking_capped_first_try, tried)} hit the thinking cap")
    pending = f", {inputs.pending:,} pending" if inputs.pending else ""
    in_the_end = f"{inputs.total:,} distinct, {_share(inputs.usable, settled)} usable in the end{pending}"
    return [("inputs", in_the_end), ("first try", ", ".join(first))]


def status_text(status: RunStatus) -> str:
    inputs, tokens, rate, seconds = status.inputs, status.tokens, status.inputs_per_second, status.asking_seconds
    hints = {"stopped": "; `distill run --out DIR` resumes it", "done": "" if status.built else "; not built yet"}
    partitions = ", ".join(f"{count:,} {name}" for name, count in status.partitions.items())
    left = f"about {inputs.left:,}" if inputs.left else "0"
    time_left = f", about {duration(status.seconds_left)} left" if status.seconds_left else ""
    lines = {
        "state": status.state + hints.get(status.state, ""),
        "partitions": sum(status.partitions.values()) > 1 and partitions,
        "inputs": f"{inputs.done:,} done ({inputs.usable:,} usable, {inputs.dropped:,} dropped), {left} left",
        "tokens": f"{tokens.completion:,} generated, {tokens.prompt:,} of prompts, in {status.requests:,} replies",
        "spent": status.cost,
        "rate": rate and f"{rate:,.2f} inputs and {status.tokens_per_second or 0:,.0f} generated tokens a second",
        "time": seconds is not None and f"{duration(seconds)} spent asking{time_left}",
        "faults": counts(status.faults),
    }
    return labelled(lines.items())


def _share(hits: int, total: int) -> str:
    return f"{hits:,} ({percent(hits, total)})" if total else "0"
