"""A preview, for a person at a terminal."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from statistics import median_low

from distill.annotate.prompts import TEXT_MARKER
from distill.core.kinds import KINDS, with_text
from distill.core.money import money
from distill.core.shares import duration
from distill.core.tables import counts, rate_text
from distill.evidence.text import escape_tokens
from distill.evidence.think_tags import without_thinking
from distill.preview.losses import losses_text
from distill.preview.projection import Estimate
from distill.preview.stage import Preview
from distill.sources.texts import shown_text
from distill.store.spending import read_cost
from distill.targets.readout import boundary_text, span
from distill.teacher.api import VLLM

_SHOWN_CHARACTERS = 300


def preview_text(preview: Preview) -> str:
    return "\n".join([*_examples(preview), *_rates(preview), *_lengths(preview), "", *_projection(preview)])


def _examples(preview: Preview) -> Iterator[str]:
    """Each kind's prompt as its first input got it, and one input's evidence from each subset and side."""
    schema = preview.manifest.unit_schema
    for kind in KINDS:
        firsts = [
            (subset, inputs_of_stratum[0])
            for (subset, _, its), inputs_of_stratum in preview.inputs.items()
            if its == kind
        ]
        for number, (subset, asked) in enumerate(firsts):
            side, prompt = asked.input, preview.plan.prompts[kind]
            if number == 0:
                text = escape_tokens(shown_text(side.text, kind), schema.tokens)
                messages = [("opening", prompt.system), ("input", prompt.user)]
                if preview.manifest.teacher and preview.manifest.teacher.ask == "units":
                    messages = list(zip(schema.labels, prompt.questions, strict=True))
                yield f"== The prompt for inputs of kind {kind}"
                yield from (_labelled(name, with_text(words, TEXT_MARKER, _short(text))) for name, words in messages)
            yield f"\n-- {subset}, {asked.role}: " + "  ".join(filter(None, (*side.image_paths, _short(side.text))))
            if asked.outcome.status == "usable":
                yield boundary_text(list(map(span, schema.labels, asked.units)), schema.tokens)
            yield from (f"refused as {fault.reason}: {fault.detail}" for fault in asked.outcome.faults)
        if firsts:
            yield ""


def _rates(preview: Preview) -> Iterator[str]:
    pairs, inputs = preview.summary.pairs, preview.summary.inputs
    scored = preview.support and preview.support.inputs
    yield f"== A sample of {pairs.read:,} pair(s), with 95% intervals"
    for name, hits, total in (
        ("pairs written", pairs.written, pairs.read),
        ("usable in the end", inputs.usable, inputs.total),
        ("usable, first try", inputs.usable_first_try, inputs.first_tries),
        ("well-formed, first try", inputs.well_formed_first_try, inputs.first_tries),
        *([("has an unsupported unit", scored.unsupported, scored.scored)] if scored else []),
    ):
        if total and hits is not None:
            yield f"{name:24}{rate_text(hits, total)}, {hits:,} of {total:,}"
    if preview.support and preview.support.withheld:
        yield f"{'support':24}{preview.support.withheld}"
    if reasons := preview.summary.reasons:
        yield f"{'dropped':24}{counts(reasons)}"
    yield from (f"{'' if at else 'images':24}{line}" for at, line in enumerate(losses_text(preview.images)))


def _lengths(preview: Preview) -> Iterator[str]:
    inputs = (first_try for group in preview.inputs.values() for first_try in group)
    tries = [attempt.values() for first_try in inputs if (attempt := first_try.history.attempts.get((0, 0)))]
    for name, lengths in (
        ("thinking, words", [sum(len(reply.thinking.split()) for reply in group) for group in tries]),
        ("answer, words", [sum(len(without_thinking(reply.answer).split()) for reply in group) for group in tries]),
        ("both, tokens", [sum(reply.completion_tokens for reply in group) for group in tries]),
    ):
        yield f"{name:24}" + (_spread(sorted(lengths)) if any(lengths) else "none")
    if capped := preview.summary.inputs.thinking_capped_first_try:
        yield f"{'hit the thinking cap':24}{capped:,}"


def _projection(preview: Preview) -> Iterator[str]:
    if not preview.projection:
        yield "Nothing can be projected: the teacher gave no reply."
        return
    whole = preview.survey
    yield f"== Projected for {whole.pairs:,} pairs with {whole.inputs.total():,} inputs of distinct text or path"
    forms: dict[str, tuple[str, Callable[[float], str]]] = {
        "hours": ("time", lambda hours: duration(3600 * hours)),
        "disk_bytes": ("disk", _size),
        "cost": ("cost", money),
        "judge_cost": ("cost of the judge", money),
    }
    for name, estimate in preview.projection.items():
        label, form = forms.get(name, (name.replace("_", " "), _count))
        yield f"{label:24}" + (
            f"about {form(estimate.expected)}" if name == "judge_cost" else _with_range(estimate, form)
        )
    if spent := read_cost(preview.folder):
        yield f"{'spent in this folder':24}{spent}"
    pace = "No time is projected, since every reply was stored already."
    if preview.speed and preview.speed.most_rpm:
        pace = (
            f"The time allows for a rate limit of {preview.speed.most_rpm:,.0f} requests a minute, and for this "
            f"sample's {preview.speed.mean:,.0f} generated tokens a second."
        )
    elif preview.speed and (teacher := preview.manifest.teacher) and teacher.served_by != VLLM and teacher.served_by:
        pace = (
            f"The time assumes this sample's {preview.speed.mean:,.0f} generated tokens a second. The sample met no "
            "rate limit, but a full run may: give your account's with --rpm."
        )
    elif preview.speed:
        pace = (
            f"The time assumes this sample's {preview.speed.mean:,.0f} generated tokens a second, and at best "
            f"{preview.speed.best:,.0f}. A small sample does not fill a server, "
            "so a full run may be several times faster."
        )
    notes = f"The ranges are the sample's 95% intervals, repairs included. The disk is for these build options. {pace}"
    yield textwrap.fill(notes, 100)


def _labelled(name: str, text: str) -> str:
    return f"{name:11} " + textwrap.indent(text, " " * 12).lstrip()


def _short(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _SHOWN_CHARACTERS else line[:_SHOWN_CHARACTERS] + " …"


def _spread(ordered: Sequence[int]) -> str:
    high = ordered[(len(ordered) * 9 - 1) // 10]
    return f"median {median_low(ordered):,}, nine in ten within {high:,}, longest {ordered[-1]:,}"


def _with_range(estimate: Estimate, form: Callable[[float], str]) -> str:
    return f"{form(estimate.expected)} ({form(estimate.low)} to {form(estimate.high)})"


def _count(value: float) -> str:
    return f"{value / 1e6:,.1f} million" if value >= 1e6 else f"{value:,.0f}"


def _size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
